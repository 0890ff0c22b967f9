"""Views of arrays: flattened to rows, aligned to another array's axes, or stacked."""

import math
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate

import numpy as np
from scipy import sparse

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.axes import Axis, label_places
from dmelm.kernels.preprocessing.names import listed
from dmelm.storage.inputs.coordinates import in_seconds
from dmelm.storage.inputs.scattered_matrices import moved_down, pieces_of, transposed
from dmelm.storage.inputs.source import Index, NonZeros, Source, check_width
from dmelm.storage.outputs import COLUMN_AXES

# What libraries call an axis that nobody has named.
UNNAMED = re.compile(r"((phony_)?dim_\d+|axis_\d+)?")


def row_axes_of(cube: Source, feature_axes: Sequence[int | str] | None) -> tuple[int, ...]:
    """Return the axes along which the rows lie. By default that is the first axis alone."""
    if cube.ndim < 2:
        raise InputError(
            f"the input has shape {cube.shape}, but must have two dimensions, one sample a row"
        )
    if not feature_axes:
        is_result = bool(cube.axes) and cube.axes[-1] in COLUMN_AXES.values()
        return tuple(range(cube.ndim - 1)) if is_result else (0,)
    known: dict[int | str, int] = {
        place: place % cube.ndim for place in range(-cube.ndim, cube.ndim)
    }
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
    """Return a matrix with a row for each position along `row_axes`, and the rest as columns."""
    sides = [cube.shape[axis] for axis in row_axes]
    others = [size for axis, size in enumerate(cube.shape) if axis not in row_axes]
    check_width(math.prod(others))
    if row_axes == (0,) and cube.ndim <= 2:
        return cube
    if cube.is_sparse and row_axes == (1,):
        return replace(transposed(cube), axes=())
    shape = (math.prod(sides), math.prod(others)) if others else (math.prod(sides),)
    chunk_rows = max(math.prod(sides[1:]), 1) * (cube.chunk_rows if row_axes[0] == 0 else 1)
    read = partial(_read_rows, cube, row_axes, shape[1:])
    return replace(cube, shape=shape, read=read, chunk_rows=chunk_rows, axes=(), non_zeros=None)


def _read_rows(cube: Source, row_axes: Sequence[int], row: Sequence[int], index: Index) -> Array:
    parts = [np.empty((0, *row), cube.dtype)]
    for box in _boxes([cube.shape[axis] for axis in row_axes], index[0].start, index[0].stop):
        spans = dict(zip(row_axes, box, strict=False))
        values = cube[tuple(spans.get(axis, slice(None)) for axis in range(cube.ndim))]
        parts.append(np.moveaxis(values, row_axes, range(len(row_axes))).reshape(-1, *row))
    return np.concatenate(parts)[:, *index[1:]]


def _boxes(sides: Sequence[int], start: int, stop: int) -> Iterator[Index]:
    """Yield the few boxes of a grid that hold its positions from `start` to `stop`, in order."""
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


def aligned(
    source: Source, wanted: Mapping[int, Axis], other: str, strict: Collection[int], may_add: bool
) -> Source:
    """Return `source` with the `wanted` axes at their places, and their labels in that order.

    Labels that differ are refused along the `strict` places, unless they are times; `may_add`
    allows further labels. `other` names where the wanted axes come from, for messages.
    """
    names, order = [axis.name for axis in wanted.values()], list(range(source.ndim))
    if all(name and source.axes.count(name) == 1 for name in names):
        rest = (place for place in range(source.ndim) if source.axes[place] not in names)
        order = [source.axes.index(wanted[at].name) if at in wanted else next(rest) for at in order]
    elif len(names) > 1 and not any(map(UNNAMED.fullmatch, [*names, *(source.axes or [""])])):
        raise InputError(
            f"{source.name!r} in {source.path} has the axes ({listed(source.axes)}), "
            f"and {other} has ({listed(names)})"
        )
    picks, coordinates = {}, dict(source.coordinates)
    for place, axis in wanted.items():
        found = source.axis(order[place], bool(axis.labels))
        if found.labels in ((), axis.labels):
            continue
        along = coordinates.pop(found.name)
        try:
            pick = picks[place] = np.array(label_places(axis.labels, found.labels, may_add))
        except InputError as error:
            if place in strict and not source.is_time(order[place]):
                raise InputError(
                    f"{source.path} differs from {other} along {found.name!r}: it {error}"
                ) from None
        else:
            coordinates[found.name] = _picked(along, [0], {0: pick})
    return replace(_picked(source, order, picks), coordinates=coordinates)


def _picked(source: Source, order: list[int], picks: Mapping[int, Array]) -> Source:
    if not picks and order == sorted(order):
        return source
    shape = (len(picks[at]) if at in picks else source.shape[axis] for at, axis in enumerate(order))
    if source.non_zeros and order == [0, 1] and picks.keys() == {1}:
        read = partial(_read_sparse_columns, source, picks[1])
        pieces = partial(_picked_pieces, source, picks[1]) if source.non_zeros.pieces else None
        non_zeros = replace(source.non_zeros, pieces=pieces)
        return replace(source, shape=tuple(shape), read=read, non_zeros=non_zeros)
    return replace(
        source,
        shape=tuple(shape),
        read=partial(_read_picked, source, order, picks),
        non_zeros=None,
        chunk_rows=1 if order[0] else source.chunk_rows,
        axes=source.axes and tuple(source.axes[axis] for axis in order),
    )


def _read_sparse_columns(source: Source, columns: Array, index: Index) -> sparse.csr_array:
    return source.as_stored(index[0])[:, columns[index[1]]]


def _picked_pieces(source: Source, columns: Array) -> Iterator[sparse.coo_array]:
    return (piece.tocsr()[:, columns].tocoo() for piece in pieces_of(source))


def _read_picked(
    source: Source, order: list[int], picks: Mapping[int, Array], index: Index
) -> Array:
    spans = (slice(None) if at in picks else index[at] for at in np.argsort(order))
    values = source[tuple(spans)].transpose(order)
    for place, pick in picks.items():
        values = values.take(pick[index[place]], place)
    return np.ascontiguousarray(values)


def stacked(parts: Sequence[Source], features: Collection[int] = ()) -> Source:
    """Return the parts joined along the first one's first axis, and matched along the others."""
    first, *others = [part for part in parts if math.prod(part.shape)] or parts[:1]
    if not others:
        return first
    wanted = {place: first.axis(place, place > 0) for place in range(first.ndim)}
    matched = [first]
    for part in others:
        if part.name != first.name and any(first.axes):
            raise InputError(
                f"{first.path} holds {first.name!r} and {part.path} holds {part.name!r}, which "
                "are not rows of one array; pick the files of one with a glob"
            )
        if part.ndim == first.ndim:
            part = aligned(part, wanted, str(first.path), features, may_add=False)
        is_alike = (part.dtype.kind in "biuf") == (first.dtype.kind in "biuf")
        if part.shape[1:] != first.shape[1:] or not first.shape or not is_alike:
            raise InputError(
                f"{part.path} holds {part.shape} of {part.dtype}, "
                f"which cannot follow the {first.shape} of {first.dtype} in {first.path}"
            )
        matched.append(part)
    coordinates = {}
    for name, along in first.coordinates.items():
        each = [part.coordinates[name] for part in matched if name in part.coordinates]
        kinds = {(one.dtype.kind in "biuf", str(one.attributes.get("units"))) for one in each}
        if len(each) == len(matched) and len(kinds) == 1:
            coordinates[name] = _joined(each) if name == first.axes[0] else along
    joined = _joined(matched)
    if len(units := sorted({str(part.attributes.get("units")) for part in matched})) > 1:
        doubt = f"the files give {first.name!r} in different units, not converted: {listed(units)}"
        joined = replace(joined, doubts=(doubt, *joined.doubts))
    return replace(joined, coordinates=coordinates, auxiliaries=_auxiliaries(matched, coordinates))


def _auxiliaries(parts: Sequence[Source], joined: Collection[str]) -> dict[str, Source]:
    """Return the auxiliary coordinates that hold for all the parts, and times in mixed units."""
    first, axis = parts[0], parts[0].axes[:1]
    found = {}
    for name, along in first.auxiliaries.items():
        each = [part.auxiliaries[name] for part in parts if name in part.auxiliaries]
        if len(each) < len(parts) or len({str(one.attributes) for one in each}) > 1:
            continue
        if along.axes == axis:
            found[name] = _joined(each)
        elif not set(axis) & set(along.axes) and (
            along.ndim or len({str(one[()]) for one in each}) == 1
        ):
            found[name] = along
    for name in set(axis) - set(joined):
        each = [part.coordinates[name] for part in parts if name in part.coordinates]
        n_times = sum(" since " in str(one.attributes.get("units")) for one in each)
        if n_times == len(parts) and (converted := in_seconds(each)):
            found[name] = _joined(converted)
    return found


def _joined(parts: Sequence[Source]) -> Source:
    dtype = np.result_type(*{part.dtype for part in parts})
    is_sparse = all(part.is_sparse for part in parts)
    return replace(
        parts[0],
        name=", ".join(dict.fromkeys(part.name for part in parts)),
        shape=(sum(part.shape[0] for part in parts), *parts[0].shape[1:]),
        dtype=dtype,
        read=partial(_read_joined_sparse if is_sparse else _read_joined, parts, dtype),
        non_zeros=_joined_non_zeros(parts) if is_sparse else None,
        stored_bytes=max(part.stored_bytes for part in parts),
        is_read_whole=False,
        has_gaps=any(part.has_gaps for part in parts),
        linked=tuple(path for part in parts for path in part.linked),
        doubts=tuple(doubt for part in parts for doubt in part.doubts),
    )


def _read_joined(parts: Sequence[Source], dtype: np.dtype, index: Index) -> Array:
    spans = overlaps([part.shape[0] for part in parts], index[0])
    blocks = [parts[place][span, *index[1:]] for place, span in spans]
    return np.concatenate(blocks or [parts[0][0:0, *index[1:]]], dtype=dtype)


def _read_joined_sparse(parts: Sequence[Source], dtype: np.dtype, index: Index) -> sparse.csr_array:
    spans = list(overlaps([part.shape[0] for part in parts], index[0])) or [(0, slice(0, 0))]
    blocks = [parts[place].as_stored((span, index[1])) for place, span in spans]
    return sparse.vstack(blocks, "csr", dtype)


def _joined_non_zeros(parts: Sequence[Source]) -> NonZeros:
    each = [part.non_zeros for part in parts if part.non_zeros]
    pieces = partial(_joined_pieces, parts) if any(one.pieces for one in each) else None
    return NonZeros(sum(one.count for one in each), partial(_joined_row_sizes, parts), pieces)


def _joined_pieces(parts: Sequence[Source]) -> Iterator[sparse.coo_array]:
    *starts, n_rows = accumulate((part.shape[0] for part in parts), initial=0)
    for part, start in zip(parts, starts, strict=True):
        for piece in pieces_of(part):
            yield moved_down(piece, start, (n_rows, part.shape[1]))


def _joined_row_sizes(parts: Sequence[Source]) -> Array:
    return np.concatenate([part.count_entries() for part in parts])


def overlaps(heights: Sequence[int], rows: slice) -> Iterator[tuple[int, slice]]:
    """Yield which of consecutive parts hold these rows, and the rows within each of those."""
    for place, (height, end) in enumerate(zip(heights, accumulate(heights), strict=True)):
        start, stop = max(rows.start - end + height, 0), min(rows.stop - end + height, height)
        if start < stop:
            yield place, slice(start, stop)
