"""Values that a flag names beside the rows: colours, targets and groups."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.storage.inputs import Source, open_source


@dataclass(frozen=True)
class Column:
    """An array with an entry for each input row, or else column `index` of the input itself."""

    name: str
    source: Source
    index: int | None = None

    def lazy(self) -> da.Array:
        array = self.source.lazy()
        return array if self.index is None else array[:, self.index]

    def peek(self, rows: slice) -> Array:
        return self.source[rows] if self.index is None else self.source[rows][:, self.index]

    @property
    def names(self) -> list[str]:
        """A name for each of its own columns."""
        width = self.source.shape[1] if self.index is None and self.source.ndim == 2 else 1
        return [self.name] if width == 1 else [f"{self.name}[{place}]" for place in range(width)]


def find_column(flag: str, name: str, rows: Source) -> Column:
    """`name` is another array in the input's file, the number of a column, or a file of its own."""
    try:
        column = Column(name, open_source(rows.path, name))
    except InputError as error:
        if name.isdecimal() and int(name) < rows.shape[1]:
            return Column(f"column {name}", rows, int(name))
        if not Path(name).exists():
            raise InputError(
                f"{flag} {name} names no array, no column from 0 to {rows.shape[1] - 1} and "
                f"no file: {error}"
            ) from None
        column = Column(Path(name).stem, open_source(name))
    if column.source.ndim not in (1, 2) or column.source.shape[0] != rows.shape[0]:
        raise InputError(
            f"{flag} {name} has shape {column.source.shape}, "
            f"but needs a value for each of the {rows.shape[0]:,} rows"
        )
    if column.source.dtype.kind not in "biufUSTO":
        raise InputError(f"{flag} {name} holds {column.source.dtype}, not numbers or text")
    return column


def side_by_side(columns: Sequence[Column]) -> da.Array:
    arrays = [column.lazy() for column in columns]
    if len(arrays) == 1:
        return arrays[0]
    joined: da.Array = da.hstack([own if own.ndim == 2 else own[:, None] for own in arrays])
    return joined


def features_of(source: Source, left_out: Sequence[int]) -> Source | da.Array:
    """The input without the columns that hold targets or groups."""
    if not left_out:
        return source
    features: da.Array = source.lazy()[:, np.setdiff1d(np.arange(source.shape[1]), left_out)]
    return features
