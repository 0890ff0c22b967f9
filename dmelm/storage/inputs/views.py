"""Sources made of others: with their packing undone, as rows, and one after another."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields
from itertools import accumulate
from typing import Any

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.storage.inputs.source import Index, Source, check_width


def _like(source: Source, **changes: Any) -> dict[str, Any]:
    return {field.name: getattr(source, field.name) for field in fields(Source)} | changes


@dataclass(frozen=True, kw_only=True)
class _Unpacked(Source):
    packed: Source
    gaps: tuple[float, ...]
    scale: float
    offset: float

    def _read(self, index: Index) -> Array:
        stored = self.packed[index]
        values = stored.astype(self.dtype)
        for gap in self.gaps:
            values[stored == gap] = np.nan
        return values if (self.scale, self.offset) == (1, 0) else values * self.scale + self.offset


def unpacked(source: Source, attributes: Mapping[str, Any]) -> Source:
    """`source` as the CF conventions of NetCDF read it, with NaN for its gaps."""

    def numbers(name: str) -> list[float]:
        values = np.ravel(attributes.get(name, ()))
        return values.tolist() if values.dtype.kind in "iuf" else []

    gaps = tuple(numbers("_FillValue") + numbers("missing_value"))
    scale, offset = [*numbers("scale_factor"), 1][0], [*numbers("add_offset"), 0][0]
    if source.dtype.kind not in "iuf" or (gaps, scale, offset) == ((), 1, 0):
        return source
    dtype = np.result_type(source.dtype, np.float32)
    common = _like(source, dtype=dtype, has_gaps=source.has_gaps or bool(gaps))
    return _Unpacked(**common, packed=source, gaps=gaps, scale=scale, offset=offset)


@dataclass(frozen=True, kw_only=True)
class _Flattened(Source):
    cube: Source
    row_axes: tuple[int, ...]

    def _read(self, index: Index) -> Array:
        sides = [self.cube.shape[axis] for axis in self.row_axes]
        parts = [np.empty((0, *self.shape[1:]), self.dtype)]
        for box in _boxes(sides, index[0].start, index[0].stop):
            spans = dict(zip(self.row_axes, box, strict=False))
            values = self.cube[tuple(spans.get(own, slice(None)) for own in range(self.cube.ndim))]
            rows_first = np.moveaxis(values, self.row_axes, range(len(sides)))
            parts.append(rows_first.reshape(-1, *self.shape[1:]))
        return np.concatenate(parts)[:, *index[1:]]


def _boxes(sides: Sequence[int], start: int, stop: int) -> Iterator[Index]:
    """The few boxes of a grid that hold its cells from `start` to `stop`, in order."""
    slab = math.prod(sides[1:])
    while start < stop:
        first, within = divmod(start, slab)
        if within or stop - start < slab:
            count = min(slab - within, stop - start)
            for box in _boxes(sides[1:], within, within + count):
                yield (slice(first, first + 1), *box)
        else:
            count = (stop - start) // slab * slab
            yield (slice(first, first + count // slab),)
        start += count


def row_axes_of(cube: Source, feature_axes: Sequence[int | str] | None) -> tuple[int, ...]:
    """The axes that count rows. Features are by default all but the first."""
    if cube.ndim < 2:
        raise InputError(
            f"the input has shape {cube.shape}, but must have two dimensions, one sample a row"
        )
    if not feature_axes:
        return (0,)
    known: dict[int | str, int] = {own: own % cube.ndim for own in range(-cube.ndim, cube.ndim)}
    known |= {name: axis for axis, name in enumerate(cube.axes)}
    rows = set(range(cube.ndim)) - {known.get(axis) for axis in feature_axes}
    if not rows or not set(feature_axes) <= set(known):
        named = f" ({', '.join(cube.axes)})" if any(cube.axes) else ""
        raise InputError(
            f"--feature-axes {','.join(map(str, feature_axes))} must name some but not all axes "
            f"of the shape {cube.shape}{named}; -1 is the last"
        )
    return tuple(sorted(rows))


def flattened(cube: Source, row_axes: tuple[int, ...]) -> Source:
    """One row for each cell along `row_axes`, and all other axes as its columns."""
    if row_axes == (0,) and cube.ndim <= 2:
        return cube
    sides = [cube.shape[axis] for axis in row_axes]
    others = [size for axis, size in enumerate(cube.shape) if axis not in row_axes]
    check_width(math.prod(others))
    shape = (math.prod(sides), math.prod(others)) if others else (math.prod(sides),)
    chunk_rows = max(math.prod(sides[1:]), 1) * (cube.chunk_rows if row_axes[0] == 0 else 1)
    common = _like(cube, shape=shape, chunk_rows=chunk_rows, axes=())
    return _Flattened(**common, cube=cube, row_axes=row_axes)


@dataclass(frozen=True, kw_only=True)
class _Stacked(Source):
    parts: tuple[Source, ...]

    def _read(self, index: Index) -> Array:
        spans = overlaps([part.shape[0] for part in self.parts], index[0])
        blocks = [self.parts[place][span, *index[1:]] for place, span in spans]
        return np.concatenate(blocks or [self.parts[0][0:0, *index[1:]]], dtype=self.dtype)


def overlaps(heights: Sequence[int], rows: slice) -> Iterator[tuple[int, slice]]:
    """Which of consecutive parts hold these rows, and which of their own rows those are."""
    for place, (height, end) in enumerate(zip(heights, accumulate(heights), strict=True)):
        start, stop = max(rows.start - end + height, 0), min(rows.stop - end + height, height)
        if start < stop:
            yield place, slice(start, stop)


def stacked(parts: Sequence[Source]) -> Source:
    """The parts joined along their first axis. Empty ones are passed over."""
    first, *others = [part for part in parts if math.prod(part.shape)] or parts[:1]
    if not others:
        return first
    for part in others:
        is_alike = (part.dtype.kind in "biuf") == (first.dtype.kind in "biuf")
        if part.shape[1:] != first.shape[1:] or not first.shape or not is_alike:
            raise InputError(
                f"{part.path} holds {part.shape} of {part.dtype}, "
                f"which cannot follow the {first.shape} of {first.dtype} in {first.path}"
            )
    held = (first, *others)
    common = _like(
        first,
        shape=(sum(part.shape[0] for part in held), *first.shape[1:]),
        dtype=np.result_type(*{part.dtype for part in held}),
        stored_bytes=max(part.stored_bytes for part in held),
        has_gaps=any(part.has_gaps for part in held),
    )
    return _Stacked(**common, parts=held)
