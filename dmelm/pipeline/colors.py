"""What `--color-by` names, and its values for the rows that are drawn."""

from dataclasses import dataclass
from pathlib import Path

import dask.array as da
import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.storage.inputs import Source, open_source

MAX_COLUMNS = 3


@dataclass(frozen=True)
class ColorSource:
    """Columns of an array that has a row for each input row."""

    name: str
    source: Source
    column: int | None = None

    def lazy(self) -> da.Array:
        array = self.source.lazy()
        if self.column is not None:
            array = array[:, self.column]
        return array if array.ndim == 1 else array[:, :MAX_COLUMNS]

    def named_columns(self, values: Array) -> dict[str, Array]:
        columns = np.reshape(values, (len(values), -1)).T
        if len(columns) == 1:
            return {self.name: columns[0]}
        return {f"{self.name}[{index}]": column for index, column in enumerate(columns)}


def find_colors(name: str, rows: Source) -> ColorSource:
    """`name` is another array in the input's file, the number of a column, or a file of its own."""
    try:
        colors = ColorSource(name, open_source(rows.path, name))
    except InputError as error:
        if name.isdecimal() and int(name) < rows.shape[1]:
            return ColorSource(f"column {name}", rows, int(name))
        if not Path(name).exists():
            raise InputError(
                f"--color-by {name} names no array, no column from 0 to {rows.shape[1] - 1} and "
                f"no file: {error}"
            ) from None
        colors = ColorSource(Path(name).stem, open_source(name))
    if colors.source.ndim not in (1, 2) or colors.source.shape[0] != rows.shape[0]:
        raise InputError(
            f"--color-by {name} has shape {colors.source.shape}, "
            f"but needs a value for each of the {rows.shape[0]:,} rows"
        )
    if colors.source.dtype.kind not in "biufUSTO":
        raise InputError(f"--color-by {name} holds {colors.source.dtype}, not numbers or text")
    return colors
