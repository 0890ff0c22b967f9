"""A finished zarr output in the format that the user asked for, streamed a chunk at a time."""

from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.storage.outputs import Output
from dmelm.storage.paths import is_vacant, refuse_overlap
from dmelm.storage.records import read_header


def check_output(path: Path, inputs: list[Path], overwrite: bool) -> None:
    """Refuse, before any work, a path that has no known format or that would destroy something."""
    if path.suffix.lower() not in _EXPORTS:
        raise InputError(f"the output {path} must end in {', '.join(_EXPORTS)}")
    refuse_overlap(path, inputs)
    if path.is_dir() and not is_vacant(path) and "status" not in read_header(path):
        raise InputError(f"{path} is a folder that holds other files; write elsewhere")
    if path.exists() and not overwrite:
        raise InputError(f"{path} exists; add --overwrite to replace it")


def export(output: Output, path: Path, suffix: str) -> None:
    _EXPORTS[suffix.lower()](output, path)


def _to_npy(output: Output, path: Path) -> None:
    def joined() -> Iterator[Array]:
        for block in output.blocks():
            first, *others = block.values()
            yield np.column_stack([first, *others]) if others else first

    # The header needs the row count and, for text, the longest label.
    n_rows, longest = 0, 1
    for block in joined():
        n_rows += len(block)
        if block.dtype.kind == "T":
            longest = max(longest, int(np.strings.str_len(block).max()))
    dtype = np.dtype(f"U{longest}") if block.dtype.kind == "T" else block.dtype
    shape = (n_rows, *block.shape[1:])
    with path.open("wb") as stream:
        header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
        npy.write_array_header_1_0(stream, header)
        for block in joined():
            stream.write(block.astype(dtype).tobytes())


def _to_table(output: Output, path: Path, writer: Any, text: Callable[[Array], Array]) -> None:
    import pyarrow as pa

    def table_of(block: dict[str, Array]) -> Any:
        columns = {}
        for name, values in block.items():
            values = text(values).astype(object) if values.dtype.kind == "T" else values
            if values.ndim == 1:
                columns[name] = values
            else:
                columns |= {f"{name}_{place}": column for place, column in enumerate(values.T)}
        return pa.table(columns)

    tables = map(table_of, output.blocks())
    first = next(tables)
    with writer(path, first.schema) as stream:
        for table in chain([first], tables):
            stream.write_table(table)


def _to_parquet(output: Output, path: Path) -> None:
    from pyarrow.parquet import ParquetWriter

    _to_table(output, path, ParquetWriter, text=np.asarray)


def _to_csv(output: Output, path: Path) -> None:
    from pyarrow.csv import CSVWriter

    _to_table(output, path, CSVWriter, text=_never_a_formula)


def _never_a_formula(text: Array) -> Array:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    is_risky = np.any([np.strings.startswith(text, sign) for sign in "=+-@\t\r"], axis=0)
    return np.where(is_risky, np.strings.add("'", text), text)


_EXPORTS: dict[str, Callable[[Output, Path], object]] = {
    ".zarr": lambda output, path: output.path.rename(path),
    ".npy": _to_npy,
    ".parquet": _to_parquet,
    ".csv": _to_csv,
}
