"""The argument `batch`: labels, the name of a column that holds them, or one name for all rows."""

from typing import Any

from dmelm.errors import InputError
from dmelm.kernels.preprocessing.names import hint, places_of
from dmelm.stages.dataset import Dataset, as_dataset, is_table


def training_batch(X: Any, batch: Any) -> tuple[Any, str | None]:
    """Return the batches of a fit, and the name of the column of `X` that holds them, if any."""
    frame, names = _annotations(X)
    if isinstance(batch, str):
        [place] = places_of([batch], names)
        if place is None:
            raise InputError(f"batch={batch!r} is not a column of the input; {hint(batch, names)}")
        return frame[names[place]], names[place]
    name = getattr(batch, "name", None)
    return batch, name if isinstance(name, str) and name in names else None


def new_batch(X: Any, batch: Any, fitted_column: str | None) -> Any:
    """Return the batches of new rows. By default they are in the column that the fit used."""
    name = fitted_column if batch is None else batch
    if not isinstance(name, str):
        return batch
    frame, names = _annotations(X)
    [place] = places_of([name], names)
    return batch if place is None else frame[names[place]]


def _annotations(X: Any) -> tuple[Any, tuple[str, ...]]:
    """Return the table that may hold a column of batches, and the names of its columns."""
    frame = getattr(X, "obs", X)
    if isinstance(frame, Dataset) or not is_table(frame):
        return None, ()
    return frame, as_dataset(frame).names
