"""From a sample and its axes to the points on which landmarks are found and layouts scored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array, rms_radius, squared_norms
from dmelm.kernels.embedding.axes import PrincipalAxes
from dmelm.kernels.embedding.columns import FeatureGroup, column_name
from dmelm.kernels.embedding.landmarks import farthest_points
from dmelm.kernels.embedding.quality import (
    VALIDATION_ROWS,
    gap_ratio,
    gram_matrix,
    neighbor_ranks,
    rank_scores,
    shown_ranks,
    validation_neighbors,
)
from dmelm.kernels.embedding.repeats import MIN_COPIES
from dmelm.kernels.neighbors import find_copies, nearest, signatures
from dmelm.kernels.projection import Projection, principal_axes
from dmelm.kernels.randomness import generator
from dmelm.kernels.sample import Sample

N_GROUPS, GAP_ROWS = 40, 200
# Points are rounded to this many bits of their radius. t-SNE magnifies any difference, and a matrix
# product's last digits depend on how the rows were cut into blocks.
POINT_BITS = 20


@dataclass(frozen=True)
class Quality:
    """How well coordinates keep the neighbours of the validation rows.

    In `group_recall` each of some 40 regions of the data counts alike, however few its rows.
    """

    trustworthiness: float
    recall: float
    group_recall: float


@dataclass(frozen=True)
class Prepared:
    """The sample's distinct rows, projected and shuffled, so that any prefix is a sample too.

    Attributes
    ----------
    squared_residuals : (n,)
        The squared lengths that the rows lost in projection.
    positions : (n,)
        The rows' positions in the input.
    ranks, groups
        The neighbours of the first rows by their distances before projection, and their regions.
    extreme_outliers
        For each lone row that lay too far out to take part: its position in the input, and the
        name or position of the column in which it lay farthest.
    repeated
        The places among `points` of the rows of which the sample holds many copies.
    gap_ratio : float
        The median distance to the nearest of a few hundred rows, over their RMS distance.
    """

    projection: Projection
    points: Array
    squared_residuals: Array
    positions: Array
    ranks: Array
    groups: Array
    extreme_outliers: tuple[tuple[int, str | int], ...]
    repeated: Array
    radius: float
    gap_ratio: float
    pca_trustworthiness: float = 1.0

    @property
    def validation(self) -> Array:
        """The rows on which every candidate is scored."""
        return self.points[: len(self.ranks)]

    def quality(self, coordinates: Array) -> Quality:
        """Score coordinates for the validation rows."""
        count = validation_neighbors(len(self.ranks))
        ranks = shown_ranks(self.ranks, coordinates, count)
        recalls = (ranks <= count).mean(axis=1)
        by_group = np.average(recalls, weights=1 / np.bincount(self.groups)[self.groups])
        return Quality(float(rank_scores(ranks).mean()), float(recalls.mean()), float(by_group))

    @property
    def projector(self) -> "Projector":
        return projector_for(self.projection, self.radius)


@dataclass(frozen=True)
class Projector:
    """A projection to multiples of `step`, which comes out the same however rows are cut."""

    projection: Projection
    step: float

    def __call__(self, rows: Any) -> Array:
        return self.split(rows)[0]

    def split(self, rows: Any) -> tuple[Array, Array]:
        """Return the points, in single precision where that holds them, and the lengths lost."""
        points, squared_residuals = self.projection.split(rows)
        most = self.step * 2.0 ** (2 * POINT_BITS)
        dtype = np.float32 if 1e-30 < self.step < 1e20 else np.float64
        # What a row loses is a small difference of large squares, so it has fewer sure digits.
        lost = self.rounded(np.sqrt(squared_residuals), 64)
        return self.rounded(points.clip(-most, most)).astype(dtype), lost

    def rounded(self, values: Array, n_steps: int = 1) -> Array:
        return np.asarray(np.rint(values / (n_steps * self.step)) * (n_steps * self.step))


def projector_for(projection: Projection, radius: float) -> Projector:
    """Return the projector for points of this RMS radius."""
    return Projector(projection, 2.0 ** (math.frexp(radius)[1] - POINT_BITS))


def prepare(
    sample: Sample,
    axes: PrincipalAxes,
    more: Sample | None = None,
    *,
    n_components: int,
    denoise: bool,
    seed: int,
    columns: Sequence[FeatureGroup] | None = None,
) -> Prepared:
    """Return the sample without its outliers, after the projection.

    Very wide rows have a small `sample`, and `more` fills it up to its own size. Those are compact
    rows, on all the axes.
    """
    projection, outliers = axes.truncated(n_components, denoise), axes.outliers
    rows, positions = sample.rows, sample.positions
    usual = np.flatnonzero(~np.isin(positions, outliers.positions))
    if len(usual) < len(positions):
        rows, positions = rows[usual], positions[usual]
    points, squared_residuals = projection.split(rows)
    if more is not None:
        new = np.flatnonzero(~np.isin(more.positions, np.r_[positions, outliers.positions]))
        new = generator(seed, "more").permutation(new)[: len(more.positions) - len(positions)]
        kept, dropped = np.hsplit(more.rows[new], [projection.width])
        points, positions = np.vstack([points, kept]), np.r_[positions, more.positions[new]]
        squared_residuals = np.r_[squared_residuals, squared_norms(dropped)]

    copies = find_copies(signatures(points))
    order = generator(seed, "shuffle").permutation(len(copies.originals))
    # The rows that are known before projection come first, since they score the layouts.
    order = order[np.argsort(copies.originals[order] >= rows.shape[0], kind="stable")]
    repeated = np.flatnonzero(np.bincount(copies.owner)[order] >= MIN_COPIES)
    order = copies.originals[order]
    scored = order[order < rows.shape[0]][:VALIDATION_ROWS]
    points, gram = points[order], gram_matrix(projection.uncentred(rows[scored]))
    validation = points[: len(scored)]
    groups = nearest(validation, validation[farthest_points(validation, N_GROUPS)], 1).positions
    prepared = Prepared(
        projection=projection,
        points=points,
        squared_residuals=squared_residuals[order],
        positions=positions[order],
        ranks=neighbor_ranks(gram),
        groups=groups[:, 0],
        extreme_outliers=tuple(
            (int(row), column_name(columns, int(feature)))
            for row, feature in zip(outliers.positions, outliers.columns, strict=True)
        ),
        repeated=repeated,
        radius=rms_radius(points),
        gap_ratio=gap_ratio(gram[:GAP_ROWS, :GAP_ROWS]),
    )
    if len(scored) == 1:
        return prepared
    if projection.axes is None:
        validation = validation @ principal_axes(rows, projection, n_components, seed)[1]
    linear = prepared.quality(validation[:, :n_components])
    return replace(prepared, pca_trustworthiness=linear.trustworthiness)
