"""An atlas applied to new rows: their correction, clusters, neighbours and transferred labels.

Inputs are NumPy, sparse, dask or zarr arrays, or `Rows`. A lazy input gives lazy results. All but
`corrected` take the rows that `corrected` returned.
"""

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from dmelm.engine.apply import RowFunction, apply_to_rows
from dmelm.engine.passes import Pass
from dmelm.engine.regions import neighbor_tasks
from dmelm.engine.rows import as_rows, is_lazy
from dmelm.engine.running import Runner, shared, task
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, stacked
from dmelm.kernels.atlas.voting import (
    N_CANDIDATES,
    N_VOTERS,
    squared_radii,
    vote,
    vote_without_hubs,
)
from dmelm.kernels.projection import Projection
from dmelm.kernels.regions import RegionIndex, build_index
from dmelm.model.atlas import Atlas
from dmelm.model.embedding import Manifold
from dmelm.notices import notify
from dmelm.stages.atlas.batch_names import batch_column
from dmelm.stages.atlas.batches import corrected_rows, with_batches_of


def corrected(manifold: Manifold, X: Any, batch: Any) -> Any:
    """Return the rows as the model's maps take them: corrected if it has batches, or else `X`.

    `batch` is a column, or one name for all rows. With None, they are one new batch.
    """
    correction = manifold.correction
    if correction is None:
        if batch is not None:
            raise InputError(
                "a batch was given, but the model was fitted without batches; fit it with "
                "batch= (--batch), or leave the batch out"
            )
        return X
    if batch is None:
        notify(
            "the model corrects batches and these rows name none, so they are corrected together "
            "as one new batch; name their batches if they have several, or one that the model knows"
        )
        batch = "unnamed" + max(correction.names, key=len)
    rows = as_rows(X, skipping=True, keep_sparse=True)
    correction, codes = with_batches_of(correction, rows, batch_column(batch, rows.n_rows))
    rows = corrected_rows(rows, codes, shared(correction), correction.projection.width)
    if is_lazy(X):
        return rows
    return stacked(Pass(_block_itself, rows.array).each(rows.runner, "apply"))


def cluster_function(manifold: Manifold, level: int | str | None = None) -> RowFunction:
    """Return the function that gives rows their clusters at a level, or at the default one.

    With "all" it gives an (n, levels) array.
    """
    atlas = manifold.atlas
    if atlas is None or atlas.clusters is None:
        raise InputError(
            "the model has no clusters; fit it with clusters=True, or run embed with "
            "--set clusters=true"
        )
    projection, counts = manifold.embedder.projection, atlas.clusters.counts
    if isinstance(level, str) and level == "all":
        return _ClusterVote(projection, atlas.index, atlas.clusters.labels)
    level = atlas.clusters.default_level if level is None else level
    if not _is_whole(level) or level not in range(-len(counts), len(counts)):
        choices = ", ".join(f"{place} ({count:,})" for place, count in enumerate(counts))
        raise InputError(
            f"level={level!r} is not a level of this model; its levels, with their numbers of "
            f"clusters, are {choices}"
        )
    return _ClusterVote(projection, atlas.index, atlas.clusters.labels[int(level)])


def kneighbors(manifold: Manifold, X: Any, n_neighbors: int) -> tuple[Any, Any]:
    """Return (n, k) distances to the nearest kept training rows, and their places in that input.

    A masked row gets NaN and -1.
    """
    atlas = _atlas_of(manifold)
    if not _is_whole(n_neighbors) or not 1 <= n_neighbors <= len(atlas.positions):
        raise InputError(
            f"n_neighbors={n_neighbors!r} must be a whole number from 1 to "
            f"{len(atlas.positions):,}, which is how many training rows the model keeps"
        )
    search = _Search(manifold.embedder.projection, atlas, int(n_neighbors))
    both = apply_to_rows(search, X, keep_sparse=True)
    return both[:, :n_neighbors], _as_integers(both[:, n_neighbors:], np.int64)


def transfer(manifold: Manifold, X: Any, codes: Array) -> tuple[Any, Any]:
    """Return each row's code by a vote of training rows, and the share of the vote that it got.

    `codes` has an entry for each of the atlas's `positions`, with -1 for no label. A masked row
    gets -1 and NaN.
    """
    index, is_labelled = _atlas_of(manifold).index, codes >= 0
    if not is_labelled.any():
        raise InputError(
            "the column to transfer is empty in every training row that the model keeps; "
            "choose a column that has labels"
        )
    if not is_labelled.all():
        index, codes = build_index(index.points[is_labelled]), codes[is_labelled]
    searches = neighbor_tasks(shared(index), len(codes), N_VOTERS)
    runner = Runner(in_process=not is_lazy(X))
    radii = runner.compute("neighbors", [task(squared_radii, found) for found in searches])
    voting = _LabelVote(manifold.embedder.projection, index, codes, np.concatenate(radii))
    both = apply_to_rows(voting, X, keep_sparse=True)
    return _as_integers(both[:, 0], np.int32), both[:, 1]


@dataclass(frozen=True)
class _ClusterVote:
    """`labels` are the landmarks' clusters at one level, or a row of them for each level."""

    projection: Projection
    index: RegionIndex
    labels: Array

    def __call__(self, rows: Any) -> Array:
        found = self.index.query(self.projection(rows), N_VOTERS)
        if self.labels.ndim == 1:
            return vote(found, self.labels)[0]
        return np.column_stack([vote(found, labels)[0] for labels in self.labels])


@dataclass(frozen=True)
class _Search:
    """Gives the distances and then the positions as one matrix, so that one search serves both."""

    projection: Projection
    atlas: Atlas
    count: int

    def __call__(self, rows: Any) -> Array:
        found = self.atlas.index.query(self.projection(rows), self.count)
        return np.hstack([found.distances, self.atlas.positions[found.positions]])


@dataclass(frozen=True)
class _LabelVote:
    projection: Projection
    index: RegionIndex
    codes: Array
    radii: Array

    def __call__(self, rows: Any) -> Array:
        found = self.index.query(self.projection(rows), N_CANDIDATES)
        return np.column_stack(vote_without_hubs(found, self.codes, self.radii))


def _atlas_of(manifold: Manifold) -> Atlas:
    if manifold.atlas is None:
        raise InputError(
            "the model was saved before dmelm 0.2, and does not know its training rows' "
            "positions; fit it again"
        )
    return manifold.atlas


def _is_whole(value: Any) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


def _as_integers(values: Any, dtype: type) -> Any:
    return np.where(np.isnan(values), -1, values).astype(dtype)


def _block_itself(_start: int, block: Array) -> Array:
    return block
