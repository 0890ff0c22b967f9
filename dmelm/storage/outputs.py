"""Results with a row for each input row, as a zarr group that tasks fill a chunk each."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, product
from typing import TYPE_CHECKING, Any

import numpy as np
from upath import UPath

from dmelm.errors import DamagedError
from dmelm.kernels.arrays import Array, spans
from dmelm.storage.groups import (
    ATTRIBUTE,
    create_array,
    open_array,
    read_attributes,
    read_header,
    read_json,
    write_header,
)
from dmelm.storage.paths import ZARR_MARKER, entries, exists, remove
from dmelm.storage.records import digest, sealed
from dmelm.storage.retries import retried

if TYPE_CHECKING:
    from dmelm.storage.inputs.source import Source

ROW_AXIS = "row"
COORDINATE_CHUNK_VALUES = 2**20
COLUMN_AXES = {
    "embedding": "component",
    "prediction": "output",
    "lower": "output",
    "upper": "output",
}
# These make a lost chunk show in other programs too.
_FILLS = {"f": np.nan, "i": -1}
_REMEDY = "the command that made it mends it when run again"


@dataclass(frozen=True)
class Grid:
    """The sides and names of the axes that count rows. A cube's rows lie on several.

    `coordinates` lie along some of these axes. `row_names` are the results that label the rows.
    """

    sides: tuple[int, ...]
    axes: tuple[str, ...] = (ROW_AXIS,)
    coordinates: Mapping[str, "Source"] = field(default_factory=dict)
    row_names: tuple[str, ...] = ()

    def chunks(self, height: int) -> tuple[int, ...]:
        """Return the shape of a chunk of at most `height` consecutive rows."""
        sizes = []
        for side in reversed(self.sides):
            sizes.append(min(max(height, 1), side))
            height //= side
        return tuple(reversed(sizes))

    def references(self, results: Collection[str]) -> dict[str, str]:
        """Return the attributes by which a result names its coordinates, as CF has it."""
        names = [*self.coordinates, *(name for name in self.row_names if name in results)]
        projections = [
            name
            for name, own in self.coordinates.items()
            if {"grid_mapping_name", "crs_wkt"} & own.attributes.keys()
        ]
        # The lists are cut at spaces.
        usable = [name for name in names if name not in self.axes and name.split() == [name]]
        lists = {"coordinates": usable, "grid_mapping": projections[:1]}
        return {key: " ".join(own) for key, own in lists.items() if own}


@dataclass(frozen=True)
class Output:
    path: UPath

    def create(
        self, like: Mapping[str, Any], grid: Grid, height: int, key: str, has_gaps: bool
    ) -> None:
        """Create empty arrays with the names, columns and types of `like`, marked with `key`."""
        remove(self.path)
        chunks, forms = grid.chunks(height), []
        references = grid.references(like)
        for name, array in like.items():
            column_axes = [COLUMN_AXES.get(name, f"{name}_column")] * (array.ndim - 1)
            layout = {
                "shape": (*grid.sides, *array.shape[1:]),
                "chunks": (*chunks, *array.shape[1:]),
                "dimension_names": (*grid.axes, *column_axes),
            }
            attributes = {} if name in grid.row_names else references
            forms.append(self._create_array(name, array.dtype, key, attributes, layout))
        header: dict[str, Any] = {"status": "incomplete", "key": key, "n_row_axes": len(chunks)}
        for name, own in grid.coordinates.items():
            pieces = Grid(own.shape).chunks(COORDINATE_CHUNK_VALUES)
            layout = {"shape": own.shape, "chunks": pieces, "dimension_names": own.axes}
            form = self._create_array(name, own.dtype, key, own.attributes, layout)
            header.setdefault("coordinates", []).append(form)
        write_header(self.path, sealed(header | {"has_gaps": has_gaps, "arrays": forms}))

    def _create_array(
        self, name: str, dtype: Any, key: str, attributes: Mapping[str, Any], layout: dict[str, Any]
    ) -> list[str]:
        """Create an array, and return its name and its metadata's checksum."""
        metadata = create_array(
            self.path / name,
            # Text of a fixed width would be cut short.
            dtype=dtype if dtype.kind in "biuf" else str,
            fill_value=_FILLS.get(dtype.kind),
            # The key says whose the array is, should the header be lost.
            attributes={**attributes, ATTRIBUTE: key},
            **layout,
        )
        return [name, digest(metadata)]

    def write(self, name: str, box: tuple[slice, ...], values: Array) -> None:
        if values.dtype.kind not in "biuf":
            from pandas import isna

            values = np.where(np.ma.getmaskarray(values) | isna(values), "", values.astype("T"))
        retried(self.path, self.array(name, writing=True).set_basic_selection, box, values)

    def coordinates(self) -> list[str]:
        """Return the names of the arrays that are no results, and need not span all the rows."""
        return list(dict(self._header().get("coordinates", ())))

    def coordinate_faults(self) -> Iterator[tuple[str, tuple[slice, ...], str]]:
        """Yield each chunk of a coordinate that is not whole: its name, its box and its fault."""
        for name in self.coordinates():
            for box in self.boxes(name):
                if fault := _fault_of(self.read, name, box):
                    yield name, box, fault

    def boxes(self, name: str) -> Iterator[tuple[slice, ...]]:
        """Yield the chunks of an array, in order."""
        array = self.array(name)
        return product(*map(spans, array.shape, array.chunks))

    def mark(self, status: str) -> None:
        attributes = read_attributes(self.path)
        header = self._header() | {"status": status}
        if attributes[ATTRIBUTE]["status"] != status:
            write_header(self.path, sealed(header) if "checksum" in header else header, attributes)

    def key(self) -> str | None:
        """Return the key that it was begun for, even if it is damaged; None if it is no output."""
        try:
            return self._header().get("key")
        except DamagedError:
            return next(iter(self._marked_arrays().values()), None)

    def own_arrays(self) -> set[str]:
        try:
            return {*dict(self._header()["arrays"]), *self.coordinates()}
        except DamagedError:
            return set(self._marked_arrays())

    def is_for(self, key: str) -> bool:
        """Return whether it was begun for `key`, and its description still reads."""
        try:
            return self._header().get("key") == key and bool(self.names())
        except DamagedError:
            return False

    def names(self) -> list[str]:
        """Return the names of the arrays, with the result first."""
        header = self._header()
        for name, form in (*header["arrays"], *header.get("coordinates", ())):
            metadata = read_json(self.path / name / ZARR_MARKER)
            if form != (digest(metadata) if "checksum" in header else _form(self.array(name))):
                raise DamagedError(f"the description of {self.path / name} is damaged; {_REMEDY}")
        return list(dict(header["arrays"]))

    def finished_names(self) -> list[str]:
        if read_header(self.path).get("status") == "incomplete":
            raise DamagedError(f"{self.path} was not written to the end; {_REMEDY}")
        return self.names()

    def chunks(self) -> "Chunks":
        names, n_axes = self.names(), self._header()["n_row_axes"]
        first = self.array(names[0])
        return Chunks(self, tuple(names), first.shape[:n_axes], first.chunks[:n_axes])

    def read(self, name: str, index: tuple[slice, ...]) -> Array:
        """Return a box of an array. zarr alone would read a lost chunk as its fill value."""
        array = self.array(name)
        whole = (*index, *(slice(0, size) for size in array.shape[len(index) :]))
        touched = (
            range(span.start // size, -(-span.stop // size))
            for span, size in zip(whole, array.chunks, strict=True)
        )
        for place in product(*touched):
            chunk = self.path / name / array.metadata.encode_chunk_key(place)
            if not exists(chunk):
                raise DamagedError(f"the chunk {chunk} is missing; {_REMEDY}")
        try:
            return np.asarray(retried(self.path, array.get_basic_selection, whole))
        except ValueError as error:
            near = f"{name}[{whole[0].start}:{whole[0].stop}]" if whole else name
            raise DamagedError(f"{self.path} is damaged in {near}; {_REMEDY}") from error

    def _header(self) -> dict[str, Any]:
        header = read_header(self.path)
        # The release before wrote no checksum.
        is_sound = header == sealed(header) if "checksum" in header else "status" in header
        if not (is_sound and header.get("arrays")):
            raise DamagedError(f"{self.path} is missing or its description is damaged; {_REMEDY}")
        return header

    def _marked_arrays(self) -> dict[str, str]:
        marks = {
            name: read_attributes(self.path / name).get(ATTRIBUTE) for name in entries(self.path)
        }
        return {name: key for name, key in marks.items() if isinstance(key, str)}

    def array(self, name: str, writing: bool = False) -> Any:
        try:
            return open_array(self.path / name, read_json(self.path / name / ZARR_MARKER), writing)
        except ValueError as error:
            raise DamagedError(f"{self.path} has lost its array {name}; {_REMEDY}") from error


def _fault_of(read: Callable[..., object], *place: Any) -> str | None:
    try:
        read(*place)
    except DamagedError as error:
        return str(error).removesuffix(f"; {_REMEDY}")
    return None


def _form(array: Any) -> str:
    """Return what the release before noted of an array, in place of its metadata's checksum."""
    return f"{array.shape} {array.chunks} {array.dtype}"


@dataclass(frozen=True)
class Chunks:
    """An output's chunks as runs of rows. Each is read and written whole, by its first row."""

    output: Output
    names: tuple[str, ...]
    sides: tuple[int, ...]
    sizes: tuple[int, ...]

    @property
    def heights(self) -> tuple[int, ...]:
        boxes = product(*map(spans, self.sides, self.sizes))
        return tuple(math.prod(span.stop - span.start for span in box) for box in boxes)

    def write(self, name: str, start: int, block: Array) -> None:
        box = self._box(start)
        shape = [span.stop - span.start for span in box]
        # Two tasks that share a chunk overwrite each other's rows, and zarr does not notice.
        if len(block) != math.prod(shape) or any(
            span.start % size for span, size in zip(box, self.sizes, strict=True)
        ):
            raise ValueError(f"{len(block)} rows from row {start} are not one whole chunk")
        self.output.write(name, box, block.reshape(*shape, *block.shape[1:]))

    def read(self, start: int) -> dict[str, Array]:
        boxes = {name: self.output.read(name, self._box(start)) for name in self.names}
        return {name: box.reshape(-1, *box.shape[len(self.sides) :]) for name, box in boxes.items()}

    def fault(self, start: int) -> str | None:
        """Return what is wrong with a chunk, or None."""
        return _fault_of(self.read, start)

    @property
    def starts(self) -> list[int]:
        return [0, *accumulate(self.heights[:-1])]

    def __iter__(self) -> Iterator[dict[str, Array]]:
        return map(self.read, self.starts)

    def _box(self, start: int) -> tuple[slice, ...]:
        corner = map(int, np.unravel_index(start, self.sides))
        return tuple(
            slice(at, min(at + size, side))
            for at, size, side in zip(corner, self.sizes, self.sides, strict=True)
        )
