"""Results with a row for each input row, as a zarr group that tasks fill a chunk each."""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import accumulate, product
from typing import Any, Protocol

import numpy as np
from upath import UPath

from dmelm.errors import DamagedError
from dmelm.kernels.arrays import Array, spans
from dmelm.storage import migrations
from dmelm.storage.groups import (
    ATTRIBUTE,
    create_array,
    open_array,
    read_attributes,
    read_header,
    read_json,
    write_header,
)
from dmelm.storage.names import safe_array_names
from dmelm.storage.paths import ZARR_MARKER, entries, exists, remove
from dmelm.storage.records import digest, sealed
from dmelm.storage.retries import retried

ROW_AXIS = "row"
COORDINATE_CHUNK_VALUES = 2**20
COLUMN_AXES = {
    "embedding": "component",
    "cluster_levels": "level",
    "prediction": "output",
    "lower": "output",
    "upper": "output",
}
# With these fill values, a lost chunk shows in other programs too.
_FILLS = {"f": np.nan, "i": -1}
REPAIR = "run the command that made it again to repair it"


class Coordinate(Protocol):
    """An array of the input that labels its axes, and is copied to the output."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> np.dtype[Any]: ...

    @property
    def axes(self) -> tuple[str, ...]: ...

    @property
    def attributes(self) -> Mapping[str, Any]: ...

    def __getitem__(self, index: tuple[slice, ...], /) -> Array: ...


@dataclass(frozen=True)
class Grid:
    """The lengths and names of the axes that count rows. A cube's rows lie along several.

    `coordinates` lie along some of these axes. `row_names` are the results that label the rows.
    """

    sides: tuple[int, ...]
    axes: tuple[str, ...] = (ROW_AXIS,)
    coordinates: Mapping[str, Coordinate] = field(default_factory=dict)
    row_names: tuple[str, ...] = ()

    def chunks(self, height: int) -> tuple[int, ...]:
        """Return the shape of a chunk of at most `height` consecutive rows."""
        sizes = []
        for side in reversed(self.sides):
            sizes.append(min(max(height, 1), side))
            height //= side
        return tuple(reversed(sizes))

    def references(self, results: Collection[str], stored: Mapping[str, str]) -> dict[str, str]:
        """Return the CF attributes by which a result refers to its coordinates' `stored` names."""
        names = [*self.coordinates, *(name for name in self.row_names if name in results)]
        auxiliary = [stored[name] for name in names if stored[name] not in self.axes]
        projections = [
            stored[name]
            for name, coordinate in self.coordinates.items()
            if {"grid_mapping_name", "crs_wkt"} & coordinate.attributes.keys()
        ]
        # CF separates names by spaces, so it cannot refer to one that holds a space.
        usable = [name for name in auxiliary if name.split() == [name]]
        lists = {"coordinates": usable, "grid_mapping": projections[:1]}
        return {key: " ".join(listed) for key, listed in lists.items() if listed}


@dataclass(frozen=True)
class Output:
    """A zarr group of results. An array is stored under its true name if a folder can have that.

    Methods take and return stored names, unless they say otherwise.
    """

    path: UPath

    def create(
        self, like: Mapping[str, Any], grid: Grid, height: int, key: str, has_gaps: bool
    ) -> None:
        """Create empty arrays with the true names, columns and types of `like`, for `key`."""
        remove(self.path)
        stored = safe_array_names([*like, *grid.coordinates])
        chunks, references = grid.chunks(height), grid.references(like, stored)

        def create(name: str, dtype: Any, notes: Mapping[str, Any], **layout: Any) -> list[str]:
            long_name = {} if stored[name] == name else {"long_name": name}
            metadata = create_array(
                self.path / stored[name],
                # Text of a fixed width would be cut short.
                dtype=dtype if dtype.kind in "biuf" else str,
                fill_value=_FILLS.get(dtype.kind),
                # If the header is lost, the key still shows that dmelm wrote this array.
                attributes={**long_name, **notes, ATTRIBUTE: key},
                **layout,
            )
            return [stored[name], digest(metadata)]

        header: dict[str, Any] = {"status": "incomplete", "key": key, "n_row_axes": len(chunks)}
        header |= {"has_gaps": has_gaps, "arrays": []}
        for name, array in like.items():
            column_axes = [COLUMN_AXES.get(name, f"{stored[name]}_column")] * (array.ndim - 1)
            entry = create(
                name,
                array.dtype,
                {} if name in grid.row_names else references,
                shape=(*grid.sides, *array.shape[1:]),
                chunks=(*chunks, *array.shape[1:]),
                dimension_names=(*grid.axes, *column_axes),
            )
            header["arrays"].append(entry)
        for name, coordinate in grid.coordinates.items():
            entry = create(
                name,
                coordinate.dtype,
                coordinate.attributes,
                shape=coordinate.shape,
                chunks=Grid(coordinate.shape).chunks(COORDINATE_CHUNK_VALUES),
                dimension_names=coordinate.axes,
            )
            header.setdefault("coordinates", []).append(entry)
        if renamed := {safe: name for name, safe in stored.items() if safe != name}:
            header["true_names"] = renamed
        write_header(self.path, sealed(header))

    def true_names(self) -> dict[str, str]:
        """Return the true name of every array, by its stored name."""
        header = self._header()
        stored = dict([*header["arrays"], *header.get("coordinates", ())])
        return {name: header.get("true_names", {}).get(name, name) for name in stored}

    def stored_name(self, name: str) -> str:
        """Return the stored name of the array with this true name, or else `name` itself."""
        return next((safe for safe, true in self.true_names().items() if true == name), name)

    def write(self, name: str, box: tuple[slice, ...], values: Array) -> None:
        if values.dtype.kind not in "biuf":
            from pandas import isna

            values = np.where(np.ma.getmaskarray(values) | isna(values), "", values.astype("T"))
        retried(self.path, self.array(name, writing=True).set_basic_selection, box, values)

    def coordinates(self) -> list[str]:
        """Return the names of the coordinates. Unlike results, they need not span all the rows."""
        return list(dict(self._header().get("coordinates", ())))

    def coordinate_faults(self) -> Iterator[tuple[str, tuple[slice, ...], str]]:
        """Yield the name, the slices and the fault of each missing or damaged coordinate chunk."""
        for name in self.coordinates():
            for box in self.boxes(name):
                if fault := _fault_of(self.read, name, box):
                    yield name, box, fault

    def write_coordinates(self, coordinates: Mapping[str, Coordinate]) -> None:
        """Write the missing or damaged chunks of the coordinates, which are given by true name."""
        true_names = self.true_names()
        for name, box, _ in self.coordinate_faults():
            self.write(name, box, coordinates[true_names[name]][box])

    def boxes(self, name: str) -> Iterator[tuple[slice, ...]]:
        """Yield the slices of each chunk of an array, in order."""
        array = self.array(name)
        return product(*map(spans, array.shape, array.chunks))

    def mark(self, status: str) -> None:
        """Set the status, "complete" or "incomplete", and keep any attributes of the user's."""
        attributes = read_attributes(self.path)
        header = self._header() | {"status": status}
        if attributes[ATTRIBUTE]["status"] != status:
            is_unsealed = migrations.is_format_1_output(header)
            write_header(self.path, header if is_unsealed else sealed(header), attributes)

    def key(self) -> str | None:
        """Return the key that it was created for, even if it is damaged, or None if it has none."""
        try:
            return self._header().get("key")
        except DamagedError:
            return next(iter(self._marked_arrays().values()), None)

    def written_arrays(self) -> set[str]:
        """Return the names of the arrays that dmelm wrote, even if the header is damaged."""
        try:
            return {*dict(self._header()["arrays"]), *self.coordinates()}
        except DamagedError:
            return set(self._marked_arrays())

    def is_for(self, key: str) -> bool:
        """Return whether it was created for `key`, and its metadata is intact."""
        try:
            return self._header().get("key") == key and bool(self.names())
        except DamagedError:
            return False

    def names(self) -> list[str]:
        """Return the names of the results, the main one first. Raise if any metadata is damaged."""
        header = self._header()
        for name, expected in (*header["arrays"], *header.get("coordinates", ())):
            if migrations.is_format_1_output(header):
                found = migrations.format_1_array_description(self.array(name))
            else:
                found = digest(read_json(self.path / name / ZARR_MARKER))
            if found != expected:
                raise DamagedError(f"the description of {self.path / name} is damaged; {REPAIR}")
        return list(dict(header["arrays"]))

    def finished_names(self) -> list[str]:
        """Return `names`, but raise if the output was not written to the end."""
        if read_header(self.path).get("status") == "incomplete":
            raise DamagedError(f"{self.path} was not written to the end; {REPAIR}")
        return self.names()

    def chunks(self) -> "Chunks":
        names, n_axes = self.names(), self._header()["n_row_axes"]
        first = self.array(names[0])
        stored = {true: name for name, true in self.true_names().items() if name in names}
        return Chunks(self, stored, first.shape[:n_axes], first.chunks[:n_axes])

    def read(self, name: str, index: tuple[slice, ...]) -> Array:
        """Return slices of an array. zarr alone would read a lost chunk as its fill value."""
        array = self.array(name)
        whole = (*index, *(slice(0, size) for size in array.shape[len(index) :]))
        touched = (
            range(span.start // size, -(-span.stop // size))
            for span, size in zip(whole, array.chunks, strict=True)
        )
        for place in product(*touched):
            chunk = self.path / name / array.metadata.encode_chunk_key(place)
            if not exists(chunk):
                raise DamagedError(f"the chunk {chunk} is missing; {REPAIR}")
        try:
            return np.asarray(retried(self.path, array.get_basic_selection, whole))
        except ValueError as error:
            near = f"{name}[{whole[0].start}:{whole[0].stop}]" if whole else name
            raise DamagedError(f"{self.path} is damaged in {near}; {REPAIR}") from error

    def _header(self) -> dict[str, Any]:
        header = read_header(self.path)
        is_intact = header == sealed(header) or migrations.is_format_1_output(header)
        if not (is_intact and header.get("arrays")):
            raise DamagedError(f"{self.path} is missing or its description is damaged; {REPAIR}")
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
            raise DamagedError(f"{self.path} has lost its array {name}; {REPAIR}") from error


def _fault_of(read: Callable[..., object], *place: Any) -> str | None:
    try:
        read(*place)
    except DamagedError as error:
        return str(error).removesuffix(f"; {REPAIR}")
    return None


@dataclass(frozen=True)
class Chunks:
    """An output's chunks as runs of rows. Each is read and written whole, by its first row.

    Methods take and return the results' true names. `stored` gives the stored name of each.
    """

    output: Output
    stored: Mapping[str, str]
    sides: tuple[int, ...]
    sizes: tuple[int, ...]

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(self.stored)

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
        self.output.write(self.stored[name], box, block.reshape(*shape, *block.shape[1:]))

    def read(self, start: int) -> dict[str, Array]:
        box, blocks = self._box(start), {}
        for name, stored in self.stored.items():
            values = self.output.read(stored, box)
            blocks[name] = values.reshape(-1, *values.shape[len(self.sides) :])
        return blocks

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
