"""The one pass over the input after an embedding: groups' markers, and the drawn rows' trust."""

from collections.abc import Mapping
from dataclasses import dataclass
from operator import add
from typing import Any

import dask.array as da
import numpy as np
from dask.delayed import Delayed
from scipy import sparse

from dmelm.engine.passes import Pass
from dmelm.engine.rows import Rows
from dmelm.engine.running import shared, task
from dmelm.kernels.arrays import Array
from dmelm.kernels.atlas.groupings import grouping_moments
from dmelm.kernels.atlas.markers import ClusterMoments, Markers, rank_markers
from dmelm.kernels.atlas.sparse_markers import SparseSums, rank_sparse_markers, sparse_sums
from dmelm.kernels.embedding.strata import ColumnKey, as_labels, label_codes
from dmelm.model.embedding import Manifold
from dmelm.stages.atlas.memory import marker_bytes, max_groups
from dmelm.stages.embedding.drawing import Drawing
from dmelm.storage.work import Stage, WorkStore


@dataclass(frozen=True)
class GroupSums:
    """The moments under each grouping, and the trust of the drawn rows in the input's order."""

    moments: tuple[ClusterMoments | SparseSums, ...]
    trust: Array

    def __add__(self, later: "GroupSums") -> "GroupSums":
        moments = tuple(map(add, self.moments, later.moments))
        return GroupSums(moments, np.concatenate([self.trust, later.trust]))


GROUP_SUMS = Stage("markers", GroupSums)


def describe_rows(
    rows: Rows,
    points: Rows,
    manifold: Delayed,
    drawing: Drawing,
    columns: Mapping[ColumnKey, da.Array],
    store: WorkStore,
    key: str,
    both_ways: bool,
) -> tuple[dict[ColumnKey, Markers], Array]:
    """Return the markers of the classes of `columns`, and the trust of the drawing's rows.

    Markers describe `rows`, and follow the order of ``drawing.classes``. `points` are those rows as
    the manifold takes them. `columns` come in order of importance, and those that do not fit
    in memory get no markers, but a level that comes first always does.
    `key` stands for the manifold and the columns in the store.
    """
    labels, n_groups = dict[ColumnKey, Array](), 0
    for name in filter(drawing.classes.__contains__, columns):
        found = drawing.classes[name].index.to_numpy()
        is_level = isinstance(name, int)
        most = max_groups(rows.n_rows, rows.n_columns, for_spare_level=is_level)
        if (is_level and not labels) or n_groups + len(found) <= most:
            labels[name], n_groups = found, n_groups + len(found)
    size = marker_bytes(n_groups, rows.n_rows, rows.n_columns, rows.values_per_row)
    order = np.argsort(drawing.positions)
    wanted = (drawing.positions[order], list(labels.values()))
    arrays = (columns[name] for name in labels)
    # With no markers to find, the input need not be read.
    described = rows if labels else points
    summing = Pass(_sums, described.array, points.array, manifold, shared(wanted), *arrays)
    title = "markers" if labels else "report"
    about = (key, tuple(labels), wanted[0])
    sums = summing.stored(rows, store, GROUP_SUMS, about, title=title, result_bytes=size)
    [(markers, trust)] = rows.runner.fetch(task(_ranked, sums.value, both_ways=both_ways))
    store.drop_checkpoints()
    return dict(zip(labels, markers, strict=True)), trust[np.argsort(order)]


def _sums(
    start: int,
    block: Any,
    points: Any,
    manifold: Manifold,
    wanted: tuple[Array, list[Array]],
    *columns: Array,
) -> GroupSums:
    positions, labels = wanted
    span = slice(*np.searchsorted(positions, [start, start + block.shape[0]]))
    drawn = points[positions[span] - start]
    drawn = np.asarray(drawn) if np.ma.isMaskedArray(drawn) else drawn
    trust = manifold.trust(drawn) if drawn.shape[0] else np.empty(0)
    if not columns:
        return GroupSums((), trust)
    groupings = [label_codes(*pair) for pair in zip(map(as_labels, columns), labels, strict=True)]
    if sparse.issparse(block):
        pairs = zip(groupings, map(len, labels), strict=True)
        return GroupSums(tuple(sparse_sums(block, *pair) for pair in pairs), trust)
    if np.ma.isMaskedArray(block):
        is_skipped = np.ma.getmaskarray(block).all(axis=1)
        groupings = [np.where(is_skipped, -1, groups) for groups in groupings]
        block = np.ma.filled(block.astype(np.float64), np.nan)
    return GroupSums(tuple(grouping_moments(block, groupings, list(map(len, labels)))), trust)


def _ranked(sums: GroupSums, both_ways: bool) -> tuple[list[Markers], Array]:
    markers = [
        rank_sparse_markers(part, both_ways)
        if isinstance(part, SparseSums)
        else rank_markers(part, both_ways)
        for part in sums.moments
    ]
    return markers, sums.trust
