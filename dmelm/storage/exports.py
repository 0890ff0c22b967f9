"""A finished zarr output in the format that the user asked for, streamed a chunk at a time."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain
from typing import IO, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.lib import format as npy
from upath import UPath

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.conversions import printed
from dmelm.kernels.preprocessing.values import as_text, has_words, is_text
from dmelm.storage.annotated import libraries
from dmelm.storage.names import folded, kept_names
from dmelm.storage.outputs import Chunks, Output
from dmelm.storage.paths import is_folder, is_vacant, refuse_overlap
from dmelm.storage.publishing import WORK_NAME
from dmelm.storage.run_folder import RunFolder, results_of

TABLE_SUFFIXES, HDF5_SUFFIXES = (".parquet", ".csv"), (".nc", ".h5ad")
SUFFIXES = (".zarr", ".npy", *TABLE_SUFFIXES, *HDF5_SUFFIXES)
FORMULA = r"^\s*[=+\-@]|^[\t\r]"
PLAIN_NUMBER = r"^\s*[-+]?[\d.,]+([eE][-+]?\d+)?\s*$"

# Arrow columns by name for a range of rows, which go before the results in a table.
Kept = Callable[[slice], dict[str, Any]]


def check_output(path: UPath, inputs: Iterable[UPath]) -> None:
    """Refuse, before any work, a path that has no known format or that would destroy something."""
    if path.suffix.lower() not in SUFFIXES:
        raise InputError(f"the output {path} must end in {', '.join(SUFFIXES)}")
    refuse_overlap(path, inputs)
    if path.suffix.lower() in HDF5_SUFFIXES:
        libraries(path.suffix.lower())
    if is_folder(path) and not is_vacant(path) and not Output(path).key():
        raise InputError(f"{path} is a folder that holds other files; write elsewhere")
    for place in (path, *path.parents):
        if (name := folded(place.name)) in (WORK_NAME, *RunFolder.RESULTS.values()):
            run = RunFolder(place.parent)
            results = results_of(run.finished() or run.read())
            if results and name in (WORK_NAME, *(run.RESULTS[result] for result in results)):
                raise InputError(f"{place} belongs to the run in {run.path}; write elsewhere")


def export(output: Output, path: UPath, suffix: str, kept: Kept, index: Sequence[str]) -> None:
    """Write the output to `path`, as a table or an .npy.

    `index` are those of a table's `kept` columns that name its rows.
    """
    with path.open("wb") as stream:
        if suffix == ".npy":
            _to_npy(output.chunks(), stream)
            return
        from pyarrow import csv, parquet

        tables = _tables(output.chunks(), kept, index)
        tables = map(_escape_formulas, tables) if suffix == ".csv" else tables
        first = next(tables)
        if index and suffix == ".parquet":
            first = _with_index(first, len(index))
        writer = csv.CSVWriter if suffix == ".csv" else parquet.ParquetWriter
        with writer(stream, first.schema) as writing:
            for table in chain([first], tables):
                writing.write_table(table)


def _to_npy(chunks: Chunks, stream: IO[bytes]) -> None:
    def joined() -> Iterator[Array]:
        for block in chunks:
            first, *others = block.values()
            yield np.column_stack([first, *others]) if others else first

    first = next(joined())
    dtype = first.dtype
    if dtype.kind == "T":
        dtype = np.dtype(f"U{max(np.strings.str_len(block).max(initial=1) for block in joined())}")
    shape = (*chunks.sides, *first.shape[1:])
    header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": shape}
    npy.write_array_header_1_0(stream, header)
    for block in joined():
        stream.write(block.astype(dtype).tobytes())


def _tables(chunks: Chunks, kept: Kept, index: Sequence[str]) -> Iterator[Any]:
    for start, height in zip(chunks.starts, chunks.heights, strict=True):
        results = dict[str, Any]()
        for name, values in chunks.read(start).items():
            results |= arrow_columns(name, values)
        columns = kept(slice(start, start + height))
        renamed = kept_names(columns, results)
        # Row names go last, so that the other columns' places do not depend on them.
        last = {renamed[name]: columns.pop(name) for name in index}
        first = {renamed[name]: cells for name, cells in columns.items()}
        yield pa.table(first | results | last)


def _with_index(table: Any, n_levels: int) -> Any:
    """Return the table with metadata that makes pandas use its last columns as the index."""
    frame = table.slice(0, 0).to_pandas().set_index(table.column_names[-n_levels:])
    return table.replace_schema_metadata(pa.Schema.from_pandas(frame, True).metadata)


def arrow_columns(name: str, values: Array) -> dict[str, Any]:
    """Return one column, or ``name_0``, ``name_1`` ... for a matrix."""
    kind = None if values.dtype.kind in "biuf" else pa.string()
    values = values.astype(values.dtype.newbyteorder("=") if kind is None else object)
    if values.ndim == 1:
        return {name: pa.array(values, kind)}
    return {f"{name}_{place}": pa.array(column, kind) for place, column in enumerate(values.T)}


def _escape_formulas(table: Any) -> Any:
    """Return the table with an apostrophe before text that a spreadsheet would run as a formula."""

    def as_plain_text(cells: Any) -> Any:
        if not has_words(cells.type):
            cells = printed(cells)
        if not (is_text(cells.type) or pa.types.is_dictionary(cells.type)):
            return cells
        text = as_text(cells)
        is_formula = pc.match_substring_regex(text, FORMULA)
        is_risky = pc.and_not(is_formula, pc.match_substring_regex(text, PLAIN_NUMBER))
        return pc.if_else(is_risky, pc.binary_join_element_wise("'", text, ""), text)

    names = as_plain_text(pa.array(table.column_names)).to_pylist()
    return pa.table(list(map(as_plain_text, table.columns)), names=names)
