"""Results with a row for each input row, as a zarr group that tasks fill a chunk each."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import accumulate, product
from typing import Any

import numpy as np
import zarr
from upath import UPath
from zarr.codecs import Crc32cCodec

from dmelm.errors import DamagedError
from dmelm.kernels.arrays import Array, spans
from dmelm.storage.paths import remove
from dmelm.storage.records import ATTRIBUTE, read_header

COLUMN_AXES = {"embedding": "component", "prediction": "output"}
# These make a lost chunk show in other programs too.
_FILLS = {"f": np.nan, "i": -1}
_REMEDY = "the command that made it mends it when run again"


@dataclass(frozen=True)
class Grid:
    """The sides and names of the axes that count rows. A cube's rows lie on several."""

    sides: tuple[int, ...]
    axes: tuple[str, ...] = ("row",)

    def chunks(self, height: int) -> tuple[int, ...]:
        """Return the shape of a chunk of at most `height` consecutive rows."""
        sizes = []
        for side in reversed(self.sides):
            sizes.append(min(max(height, 1), side))
            height //= side
        return tuple(reversed(sizes))


@dataclass(frozen=True)
class Output:
    path: UPath

    def create(
        self, like: Mapping[str, Any], grid: Grid, height: int, key: str, has_gaps: bool
    ) -> None:
        """Create empty arrays with the names, columns and types of `like`, marked with `key`."""
        remove(self.path)
        group, chunks = zarr.create_group(str(self.path)), grid.chunks(height)
        for name, array in like.items():
            column_axes = [COLUMN_AXES.get(name, f"{name}_column")] * (array.ndim - 1)
            group.create_array(
                name,
                shape=(*grid.sides, *array.shape[1:]),
                # Text of a fixed width would be cut short.
                dtype=array.dtype if array.dtype.kind in "biuf" else str,
                chunks=(*chunks, *array.shape[1:]),
                fill_value=_FILLS.get(array.dtype.kind),
                # Compression would save little on dense floats.
                compressors=Crc32cCodec(),
                dimension_names=(*grid.axes, *column_axes),
            )
        group.attrs[ATTRIBUTE] = {
            "status": "incomplete",
            "key": key,
            "n_row_axes": len(chunks),
            "has_gaps": has_gaps,
            "arrays": [[name, _form(self._array(name))] for name in like],
        }

    def mark(self, status: str) -> None:
        header = read_header(self.path)
        if header["status"] != status:
            group = zarr.open_group(str(self.path), mode="r+")
            group.attrs[ATTRIBUTE] = header | {"status": status}

    def is_for(self, key: str) -> bool:
        """Return whether it was begun for `key`, and its description still reads."""
        try:
            return read_header(self.path).get("key") == key and bool(self.names())
        except DamagedError:
            return False

    def names(self) -> list[str]:
        """Return the names of the arrays, with the result first."""
        forms = dict(read_header(self.path).get("arrays", ()))
        if not forms or any(_form(self._array(name)) != form for name, form in forms.items()):
            raise DamagedError(f"{self.path} is missing or its description is damaged; {_REMEDY}")
        return list(forms)

    def finished_names(self) -> list[str]:
        if read_header(self.path).get("status") == "incomplete":
            raise DamagedError(f"{self.path} was not written to the end; {_REMEDY}")
        return self.names()

    def chunks(self) -> "Chunks":
        names, n_axes = self.names(), read_header(self.path)["n_row_axes"]
        first = self._array(names[0])
        return Chunks(self, tuple(names), first.shape[:n_axes], first.chunks[:n_axes])

    def read(self, name: str, index: tuple[slice, ...]) -> Array:
        """Return a box of an array. zarr alone would read a lost chunk as its fill value."""
        array = self._array(name)
        whole = (*index, *(slice(0, size) for size in array.shape[len(index) :]))
        touched = (
            range(span.start // size, -(-span.stop // size))
            for span, size in zip(whole, array.chunks, strict=True)
        )
        for place in product(*touched):
            chunk = self.path / name / array.metadata.encode_chunk_key(place)
            if not chunk.exists():
                raise DamagedError(f"the chunk {chunk} is missing; {_REMEDY}")
        try:
            return np.asarray(array[whole])
        except ValueError as error:
            near = f"{name}[{whole[0].start}:{whole[0].stop}]"
            raise DamagedError(f"{self.path} is damaged in {near}; {_REMEDY}") from error

    def _array(self, name: str, mode: Any = "r") -> Any:
        try:
            array = zarr.open_array(str(self.path), path=name, mode=mode)
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise DamagedError(f"{self.path} has lost its array {name}; {_REMEDY}") from error
        return array.with_config({"write_empty_chunks": True})


def _form(array: Any) -> str:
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
        if block.dtype.kind not in "biuf":
            from pandas import isna

            block = np.where(np.ma.getmaskarray(block) | isna(block), "", block.astype("T"))
        self.output._array(name, "r+")[box] = block.reshape(*shape, *block.shape[1:])

    def read(self, start: int) -> dict[str, Array]:
        boxes = {name: self.output.read(name, self._box(start)) for name in self.names}
        return {name: box.reshape(-1, *box.shape[len(self.sides) :]) for name, box in boxes.items()}

    def fault(self, start: int) -> str | None:
        """Return what is wrong with a chunk, or None."""
        try:
            self.read(start)
        except DamagedError as error:
            return str(error).removesuffix(f"; {_REMEDY}")
        return None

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
