"""`read`: any input as a lazy dask array or dataframe."""

import atexit
import shutil
import tempfile
from collections.abc import Sequence
from functools import cache, partial
from typing import Any

import dask
import dask.array as da
import numpy as np

from dmelm.engine.rows import map_with_starts
from dmelm.kernels.arrays import spans
from dmelm.kernels.preprocessing.axes import Axis
from dmelm.kernels.preprocessing.names import listed
from dmelm.kernels.preprocessing.values import is_text, is_vector, markers, vector_width, vectors
from dmelm.notices import notify
from dmelm.stages.preprocessing.parsing import load_table
from dmelm.stages.preprocessing.sparse_copies import by_rows
from dmelm.storage.inputs.files import find_files, stamp
from dmelm.storage.inputs.opening import is_table, open_array, open_table
from dmelm.storage.inputs.parquet_files import ParquetTable
from dmelm.storage.inputs.source import Source
from dmelm.storage.inputs.text_layout import Dialect
from dmelm.storage.inputs.typed_cells import Needs
from dmelm.storage.inputs.views import flattened, row_axes_of
from dmelm.storage.paths import PathLike
from dmelm.storage.work import WorkStore


class LabeledArray(da.Array):
    """A dask array that knows its features' names. An array that is derived from it does not.

    Its blocks are dense, so that all of dask's functions work. If the file's matrix is sparse,
    the estimators read `sparse_blocks` instead.
    """

    feature_axes: tuple[Axis, ...] = ()
    sparse_blocks: da.Array | None = None


def read(
    path: PathLike,
    array: str | None = None,
    *,
    feature_axes: Sequence[int | str] | None = None,
    missing: Any = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    skip: int | None = None,
    encoding: str | None = None,
    store: PathLike | None = None,
) -> Any:
    """Open a file, a folder of files or a glob: an array as a dask array, a table as a dataframe.

    Parameters
    ----------
    path : str or path
        On a disk, or at an ``https://`` or ``s3://`` URL. Workers open it themselves, so they must
        be able to reach it.
    array : str, optional
        Which array or worksheet, where there are several. The default is the only one, or ``X``.
    feature_axes : sequence of int or str, optional
        The axes of a cube that make up a row. The default is all but the first.
    missing : number, str or a list of them, optional
        Values that stand for a gap. They are read as NaN, as a NetCDF ``_FillValue`` is.
    separator, decimal : str, optional
        Those of a text table, where its first lines leave a doubt.
    header : bool, optional
        Whether a text table or a worksheet has one. Columns without one are named 0, 1, 2.
    skip : int, optional
        The lines above the header.
    encoding : str, optional
        That of a text table, if it is not UTF-8, UTF-16 or Windows-1252.
    store : path, optional
        Text tables, workbooks and Matrix Market files are parsed at once, into this folder, where
        later calls find them. The default is a temporary folder, which workers on other hosts
        cannot see. If one is given, hundreds of small Parquet files are also copied there, as a
        few large ones, and so is a sparse matrix that is stored by columns, in the order of rows.

    Returns
    -------
    dask array or dask dataframe
        A table that holds only a column of vectors gives an array. A pandas index in Parquet is
        the dataframe's index. Files that were passed over, and any doubt, give a warning.
    """
    files = find_files(path)
    if not is_table(files):
        row_axes = partial(row_axes_of, feature_axes=feature_axes)
        cube = open_array(files, array, markers(missing), row_axes)
        passed_over = [path for path in files.passed_over if path not in cube.linked]
        notify(*_notices(files.named(passed_over), cube.doubts))
        if cube.ndim == 1:
            return cube.lazy()
        # Workers on other hosts can see a binary file where it is, and not in a temporary folder.
        folder = store or (_scratch() if files.format == "mtx" else None)
        matrix = flattened(cube, row_axes(cube))
        if matrix.is_sparse:
            content = (files.fingerprint(), *map(stamp, cube.linked), array, feature_axes)
            matrix = by_rows(matrix, WorkStore.open(folder), content)
        return _labeled_rows(cube, matrix, row_axes(cube))
    dialect = Dialect(separator, decimal, header, skip, markers(missing), encoding)
    found = open_table(files, array, dialect)
    numbers = tuple(filter(found.holds_numbers, found.names))
    needs = Needs(numbers, tuple(name for name in found.names if not found.holds_numbers(name)))
    # Workers on other hosts can see Parquet where it is, and not in a temporary folder.
    table, _, doubts = load_table(found, needs, WorkStore.open(store or _scratch()), bool(store))
    notify(*_notices(files.named(found.passed_over), doubts), *(files.notices if store else ()))
    table = table.select(found.names)
    if len(table.schema) == 1 and is_vector(table.schema[0].type):
        like = np.empty((0, vector_width(found.head[0])))
        return map_with_starts(
            _matrix, table.lazy(table.height()), like.shape[1], found.spelling, like=like
        )
    import dask.dataframe as dd

    rows = list(spans(table.shape[0], table.height()))
    divisions = None if found.index else (*(span.start for span in rows), table.shape[0] - 1)
    arguments = (table, list(found.spelling.missing_numbers), found.index)
    meta = _frame(slice(0, 0), *arguments)
    # dask would turn vectors and dates into text.
    with dask.config.set({"dataframe.convert-string": False}):
        return dd.from_map(
            _frame, rows, args=arguments, meta=meta, divisions=divisions, enforce_metadata=False
        )


def _labeled_rows(cube: Source, matrix: Source, row_axes: tuple[int, ...]) -> da.Array:
    rows = matrix.lazy()
    if not (any(cube.axes) or matrix.is_sparse):
        return rows
    meta = np.empty((0, 0), rows.dtype)
    labeled = LabeledArray(rows.dask, rows.name, rows.chunks, meta=meta)  # type: ignore[no-untyped-call]
    if matrix.is_sparse:
        labeled.sparse_blocks = matrix.lazy_sparse()
    places = (place for place in range(cube.ndim) if place not in row_axes and any(cube.axes))
    # Times are taken by position, so that a model applies to next year's file.
    labeled.feature_axes = tuple(cube.axis(at, has_labels=not cube.is_time(at)) for at in places)
    return labeled


def _notices(passed_over: Sequence[str], doubts: Sequence[str]) -> list[str]:
    skipped = [f"passed over the files {listed(passed_over)}"] if passed_over else []
    return [*skipped, *doubts]


@cache
def _scratch() -> str:
    folder = tempfile.mkdtemp(prefix="dmelm-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return folder


def _matrix(start: int, table: Any, width: int, spelling: Any) -> Any:
    return spelling.masked(vectors(table[0], width, table.column_names[0], start + 1))


def _frame(rows: slice, table: ParquetTable, gaps: list[float], index: list[str]) -> Any:
    from pandas import StringDtype

    frame = table[rows].to_pandas(
        types_mapper=lambda kind: StringDtype("pyarrow") if is_text(kind) else None
    )
    frame = frame.set_axis(range(rows.start, rows.stop))
    for name in frame.select_dtypes("number") if gaps else ():
        frame[name] = frame[name].astype(float).mask(frame[name].isin(gaps))
    unnamed = [None if name.startswith("__") else name for name in index]
    return frame.set_index(index).rename_axis(unnamed) if index else frame
