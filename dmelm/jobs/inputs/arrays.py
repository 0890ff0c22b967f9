"""An input of arrays: a matrix, or a cube with named axes."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import dask.array as da
import pyarrow as pa

from dmelm.engine.memory import Blocks
from dmelm.engine.rows import as_matrix
from dmelm.errors import InputError
from dmelm.jobs import settings
from dmelm.jobs.columns import ArrayColumn, Column
from dmelm.jobs.inputs.base import PREPARING_COPIES, READING_COPIES, TABLE_KEYS, OpenInput
from dmelm.kernels.preprocessing.axes import Axis
from dmelm.kernels.preprocessing.names import listed, made_unique, numbered
from dmelm.kernels.preprocessing.numerals import is_number
from dmelm.kernels.preprocessing.values import Spelling, markers
from dmelm.model.preprocessing import Rules
from dmelm.stages.dataset import ArrayDataset
from dmelm.stages.preprocessing.sparse_copies import by_rows
from dmelm.storage.inputs.coordinates import coordinates_along, row_names_among
from dmelm.storage.inputs.files import Files, has_known_suffix
from dmelm.storage.inputs.opening import open_array
from dmelm.storage.inputs.source import Source, block_rows, lazy_blocks
from dmelm.storage.inputs.sparse_blocks import MIN_ROW_VALUES, values_per_row
from dmelm.storage.inputs.views import UNNAMED, aligned, flattened, row_axes_of
from dmelm.storage.outputs import ROW_AXIS, Grid
from dmelm.storage.work import WorkStore


class ArrayInput(OpenInput):
    """A `cube`, whose coordinates name its rows and features, and the matrix `source` of its rows.

    `features` is that matrix with the cube's axes in the order of a stored model's.
    """

    def __init__(
        self, given: settings.Input, files: Files, model: Rules | None, axes: Sequence[Axis]
    ) -> None:
        super().__init__(given, files)
        if odd := [key for key in TABLE_KEYS if getattr(given, key) is not None]:
            raise InputError(f"--{odd[0]} is for text tables, and {given.path} holds arrays")
        self.spelling, self._model_axes = Spelling(markers(given.missing)), axes
        missing = model.spelling.missing if model and not model.columns else ()
        self.cube = cube = self._noted(
            open_array(files, given.array, self.spelling.missing + missing, self._row_axes)
        )
        passed_over = [path for path in files.passed_over if path not in cube.linked]
        self._note_files(list(files.members), passed_over)
        if cube.name:
            named = f" along ({listed(cube.axes)})" if any(cube.axes) else ""
            self.notices.append(f"read the array {cube.name!r}, of shape {cube.shape}{named}")
        self.row_axes = self._row_axes(cube)
        self.source = self.features = flattened(cube, self.row_axes)
        self.names = numbered(as_matrix(lazy_blocks(self.source, -1)).shape[1])
        self._axes = {at: cube.axis(at) for at in range(cube.ndim) if at not in self.row_axes}
        first, *others = self._axes.values()
        # Numbers that label an axis would be taken for the columns' positions.
        is_named = not (others or is_number(pa.array(first.labels, pa.string())).any())
        # A few genes share a symbol in any reference, which must not cost the others their names.
        labels = tuple(made_unique(first.labels)) if first.name == "var" else first.labels
        if is_named and len(set(labels)) == len(self.names):
            self.names = labels
        self._store = WorkStore()
        self._is_arranged = False
        self._arrange(axes)
        self._coordinates = coordinates_along(cube, self.row_axes)
        found = row_names_among(self._coordinates, self.row_axis) if self.row_axis else {}
        found = {name: array for name, array in found.items() if name not in self.names}
        self.row_names = list(found)
        self._arrays |= {name: ArrayColumn(name, array) for name, array in found.items()}

    @property
    def row_axis(self) -> str:
        """The name of the axis that counts rows, if there is one alone and it has a name."""
        name = self.cube.axis(self.row_axes[0], has_labels=False).name
        return "" if len(self.row_axes) > 1 or UNNAMED.fullmatch(name) else name

    def _row_axes(self, cube: Source) -> tuple[int, ...]:
        """Return the axes that count rows. A stored model knows the names of the others."""
        names = [axis.name for axis in self._model_axes]
        is_known = bool(names) and all(names) and set(names) < set(cube.axes)
        axes = row_axes_of(cube, self.given.feature_axes or (names if is_known else None))
        if is_known and (odd := [cube.axes[at] for at in axes if cube.axes[at] in names]):
            raise InputError(
                f"the model's features lie along {listed(odd)}; correct --feature-axes"
            )
        return axes

    def _arrange(self, wanted: Sequence[Axis]) -> None:
        """Put a cube's feature axes, and the labels along them, in a stored model's order.

        The labels of a single axis are left to the model, which can fill a few that are absent.
        """
        first, *others = found = tuple(self._axes.values())
        if any(axis.labels for axis in wanted) and not any(axis.labels for axis in found):
            self.notices.append("the features have no names, so they are taken in the fit's order")
        along = self.cube.coordinates.get(first.name)
        is_time = along is not None and " since " in str(along.attributes.get("units"))
        if len(wanted) == len(found) and (others or is_time):
            places = dict(zip(self._axes, wanted, strict=True))
            cube = aligned(self.cube, places, "the model's features", places, may_add=True)
            self.features, self._is_arranged = flattened(cube, self.row_axes), True

    def find_columns(self, flag: str, names: Iterable[str]) -> list[str]:
        """Return these columns' names. A column with a label still has its number too."""
        by_number = dict(zip(numbered(len(self.names)), self.names, strict=True))
        return super().find_columns(flag, [by_number.get(name, name) for name in self.split(names)])

    def _along_rows(self, source: Source, is_apart: bool) -> Source:
        rows = {at: self.cube.axis(axis, is_apart) for at, axis in enumerate(self.row_axes)}
        features = {axis.name for axis in self._axes.values() if not UNNAMED.fullmatch(axis.name)}
        if source.axes and features >= set(source.axes):
            raise InputError(f"{source.name!r} lies along the features, and not along the rows")
        is_flat = source.ndim < len(rows) or source.shape[0] == self.n_rows != self.grid.sides[0]
        return source if is_flat else aligned(source, rows, "the input's rows", rows, may_add=True)

    @property
    def n_rows(self) -> int:
        return self.source.shape[0]

    @property
    def n_values(self) -> int:
        return self.n_rows * (self.values_per_row or len(self.names))

    @property
    def values_per_row(self) -> int | None:
        """The numbers that an average row takes, if the rows are sparse."""
        non_zeros = self.features.non_zeros
        return values_per_row(non_zeros.count, self.features.shape) if non_zeros else None

    @cached_property
    def _sparse_rows(self) -> Source:
        """The sparse features, which are first copied if they are not stored by rows."""
        content = (self.describe(), self._model_axes if self._is_arranged else ())
        return by_rows(self.features, self._store, content)

    def load(
        self,
        store: WorkStore,
        used: Iterable[str],
        numbers: Collection[str],
        kept: Iterable[str] = (),
    ) -> None:
        self._store = store

    def column(self, name: str) -> Column:
        column = self._arrays[name]
        is_sparse_feature = column.source is self.features and self.features.is_sparse
        if is_sparse_feature and self._store.path is not None:
            return replace(column, source=self._sparse_rows)
        return column

    @property
    def grid(self) -> Grid:
        sides = tuple(self.cube.shape[axis] for axis in self.row_axes)
        if len(sides) == 1:
            along = {
                name: replace(array, axes=(ROW_AXIS,) * array.ndim)
                for name, array in self._coordinates.items()
            }
            return replace(super().grid, coordinates=along)
        named = dict(enumerate(self.cube.axes))
        axes = tuple(named.get(axis) or f"axis_{axis}" for axis in self.row_axes)
        return Grid(sides, axes, self._coordinates)

    def find(self, flag: str, name: str) -> str:
        try:
            source = open_array(self.files, name, self.spelling.missing)
        except InputError as error:
            if name in self.names or name in numbered(len(self.names)):
                place = self.names.index(name := self.find_columns(flag, [name])[0])
                title = f"column {name}" if name.isdecimal() else name
                self._arrays[name] = ArrayColumn(title, self.source, place)
                return name
            if has_known_suffix(name):
                return self._find_file(flag, name)
            raise InputError(
                f"{flag} {name} names no array, no column from 0 to {len(self.names) - 1} and "
                f"no file: {error}"
            ) from None
        source = self._along_rows(self._noted(source), is_apart=False)
        self._arrays[name] = ArrayColumn(name.rpartition("/")[2], self._per_row(flag, name, source))
        return name

    def dataset(self) -> ArrayDataset:
        return ArrayDataset(
            names=numbered(self.features.shape[1]) if self._is_arranged else tuple(self.names),
            read=self._blocks,
            axes=() if self._is_arranged else tuple(self._axes.values()),
            has_gaps=self.source.has_gaps,
            is_strict=True,
            values_per_row=self.values_per_row,
        )

    def _blocks(self) -> da.Array:
        if self.features.is_sparse:
            return self._sparse_rows.lazy_sparse(self.block_values)
        return self.features.lazy(self.block_values)

    def shape(self, width: int, is_prepared: bool) -> Blocks:
        source = self.source
        itemsize = 8 if is_prepared else source.dtype.itemsize
        copies = PREPARING_COPIES if is_prepared else READING_COPIES
        if size := self.values_per_row:
            # A non-zero's column takes 4 bytes, however small its value is.
            itemsize = max(itemsize, 4)
            height = min(self.block_values // max(size, MIN_ROW_VALUES) + 1, self.n_rows)
            block_values = min(self.block_values, size * self.n_rows)
            reading = source.stored_bytes + copies * itemsize * block_values
            return Blocks(self.n_rows, width, itemsize, height, reading, min(size, width))
        height = min(block_rows(source.shape, source.chunk_rows, self.block_values), self.n_rows)
        reading = source.stored_bytes + copies * itemsize * height * source.shape[1]
        return Blocks(self.n_rows, width, itemsize, height, reading)
