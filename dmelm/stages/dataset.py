"""An input as the estimators take it, whether a command opened it or Python holds it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dmelm.engine.frames import frame_blocks
from dmelm.engine.rows import Rows, as_matrix, checked_blocks, is_lazy
from dmelm.engine.running import Runner
from dmelm.engine.sparse_arrays import densified, estimated_values_per_row, is_sparse
from dmelm.kernels.preprocessing.axes import Axis
from dmelm.kernels.preprocessing.names import numbered
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.model.preprocessing import Rules
from dmelm.storage.inputs.source import axis_labels
from dmelm.storage.work import WorkStore


@dataclass(frozen=True, kw_only=True)
class Dataset:
    """Rows that are read a block at a time, and where the work on them runs and is kept.

    Attributes
    ----------
    names
        Those of the columns, or their numbers from 0.
    fingerprint
        Stands for the rows and for all that is fitted beside them, such as targets. Without one,
        `store` must keep nothing.
    split_keys
        A number in [0, 1) for each row, if the rows' folds are decided already.
    """

    names: tuple[str, ...]
    runner: Runner = field(default_factory=Runner)
    store: WorkStore = field(default_factory=WorkStore)
    fingerprint: str | None = None
    split_keys: da.Array | None = None

    def as_array(
        self, read: Callable[[], da.Array], n_columns: int, values_per_row: int | None = None
    ) -> "ArrayDataset":
        """Return the dataset of other columns for the same rows, which `read` makes."""
        return ArrayDataset(
            names=numbered(n_columns),
            runner=self.runner,
            store=self.store,
            fingerprint=self.fingerprint,
            split_keys=self.split_keys,
            read=read,
            values_per_row=values_per_row and min(values_per_row, n_columns),
        )


@dataclass(frozen=True, kw_only=True)
class TableDataset(Dataset):
    """A table, whose blocks are Arrow tables.

    Attributes
    ----------
    select
        ``select(places, width)`` returns those columns, in blocks sized for `width` features.
    widths
        The number of values in each column of vectors, by its name.
    spelling
        How the file writes gaps and numbers, if a reader has found that out.
    is_typed
        Whether a reader has told numbers from text already, so that text stays text.
    date_format
        The `strftime` pattern that the user gave for its dates.
    """

    select: Callable[[Sequence[int], int], da.Array]
    widths: dict[str, int] = field(default_factory=dict)
    spelling: Spelling | None = None
    is_typed: bool = False
    date_format: str | None = None


@dataclass(frozen=True, kw_only=True)
class ArrayDataset(Dataset):
    """A matrix of numbers.

    Attributes
    ----------
    read
        Returns its blocks. It is called late, since the memory plan decides their size.
    axes
        The named axes that make up a row, such as the genes of a cell.
    has_gaps
        Whether its file declares a value for gaps, which is read as NaN.
    is_strict
        Whether NaN is a fault unless gaps are declared, as it is in a file.
    rules
        Those that made it, if it is the features of another dataset.
    values_per_row
        If the blocks are sparse, the numbers that an average row takes.
    """

    read: Callable[[], da.Array]
    axes: tuple[Axis, ...] = ()
    has_gaps: bool = False
    is_strict: bool = False
    rules: Rules | None = None
    values_per_row: int | None = None

    @property
    def labels(self) -> tuple[str, ...]:
        """The labels of the columns, if one axis makes up a row and it has any."""
        return self.axes[0].labels if len(self.axes) == 1 else ()

    def rows(self) -> Rows:
        """Return the checked blocks, in which a row that is left out is wholly masked."""
        blocks = self.read()
        if self.values_per_row is None:
            return Rows(checked_blocks(as_matrix(blocks), True), self.runner, self.fingerprint)
        return Rows(checked_blocks(blocks), self.runner, self.fingerprint, self.values_per_row)

    def densified(self) -> "ArrayDataset":
        """Return the same dataset with dense blocks."""
        return replace(self, read=lambda: densified(self.read()), values_per_row=None)

    def axes_of(self, places: Sequence[int]) -> tuple[Axis, ...]:
        """Return the axes that a model of these columns looks for in a later input."""
        if self.labels and list(places) != list(range(len(self.names))):
            return (Axis(self.axes[0].name, tuple(self.labels[place] for place in places)),)
        return self.axes if all(axis.name for axis in self.axes) else ()


def is_table(data: Any) -> bool:
    """Return whether `data` is a dataframe of any library, an Arrow table or an opened table."""
    return isinstance(data, TableDataset) or hasattr(data, "columns")


def as_dataset(data: Any) -> TableDataset | ArrayDataset:
    """Return a dataframe, an Arrow table, an AnnData or any array as a dataset."""
    if isinstance(data, TableDataset | ArrayDataset):
        return data
    if is_table(data):
        names = tuple(map(str, getattr(data, "column_names", data.columns)))
        runner = Runner(in_process=not is_lazy(data))
        return TableDataset(names=names, runner=runner, select=partial(frame_blocks, data))
    values = matrix_of(data)
    blocks, size = as_matrix(values, keep_sparse=True), None
    if is_sparse(blocks):
        size = estimated_values_per_row(blocks if is_lazy(values) else values)
    return ArrayDataset(
        names=numbered(blocks.shape[1]),
        runner=Runner(in_process=not is_lazy(values)),
        read=lambda: blocks,
        axes=feature_axes_of(data),
        values_per_row=size,
    )


def matrix_of(data: Any) -> Any:
    """Return the values of an AnnData, an xarray or a result of `read`, or else `data` itself."""
    if getattr(data, "sparse_blocks", None) is not None:
        return data.sparse_blocks
    if hasattr(data, "var_names"):
        # A sparse matrix that AnnData has left in its file is no array.
        return data.X.to_memory() if hasattr(data.X, "to_memory") else data.X
    return data.data if hasattr(data, "dims") else data


def feature_axes_of(data: Any) -> tuple[Axis, ...]:
    """Return the named axis of the columns of an AnnData, an xarray or a result of `read`."""
    if hasattr(data, "var_names"):
        return (Axis("var", axis_labels(np.asarray(data.var_names))),)
    if hasattr(data, "dims") and data.ndim == 2 and data.dims[1] in data.coords:
        return (Axis(str(data.dims[1]), axis_labels(data.coords[data.dims[1]].to_numpy())),)
    return tuple(getattr(data, "feature_axes", ()))
