"""From a sample of raw rows to the points on which landmarks are found and layouts scored."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, dense, rms_radius, tiles
from dmelm.kernels.embedding.landmarks import farthest_points
from dmelm.kernels.embedding.quality import (
    VALIDATION_ROWS,
    gap_ratio,
    neighbor_ranks,
    rank_scores,
    shown_ranks,
    validation_neighbors,
)
from dmelm.kernels.neighbors import find_copies, nearest, signatures
from dmelm.kernels.projection import Projection, centring, fit_projection, principal_axes
from dmelm.kernels.randomness import generator
from dmelm.kernels.sample import Sample

# A row this many times farther out than the 95th percentile would take the principal axes.
EXTREME_DISTANCE = 50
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
    ranks, groups
        The neighbours of the first rows by their distances before projection, and their regions.
    extreme_outliers : ndarray
        The input's positions of lone rows that lay too far out to take part.
    gap_ratio : float
        The median distance to the nearest of a few hundred rows, over their RMS distance.
    """

    projection: Projection
    points: Array
    squared_residuals: Array
    ranks: Array
    groups: Array
    extreme_outliers: Array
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
        return Projector(self.projection, 2.0 ** (math.frexp(self.radius)[1] - POINT_BITS))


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
        return self.rounded(points.clip(-most, most)).astype(dtype), self.rounded(
            np.sqrt(squared_residuals), 64
        )

    def rounded(self, values: Array, n_steps: int = 1) -> Array:
        return np.asarray(np.rint(values / (n_steps * self.step)) * (n_steps * self.step))


def prepare(
    sample: Sample,
    *,
    n_components: int,
    standardize: bool,
    cosine: bool,
    project: bool,
    denoise: bool,
    seed: int,
) -> Prepared:
    is_extreme = np.zeros(len(sample.positions), bool) if cosine else _extreme_outliers(sample.rows)
    rows = sample.rows[~is_extreme] if is_extreme.any() else sample.rows
    centred = centring(rows, standardize, cosine)
    projection = fit_projection(rows, centred, n_components, seed, denoise) if project else centred
    points, squared_residuals = projection.split(rows)
    order = generator(seed, "shuffle").permutation(find_copies(signatures(points)).originals)
    first, points = centred.uncentred(rows[order[:VALIDATION_ROWS]]), points[order]
    ranks = neighbor_ranks(first)
    validation = points[: len(ranks)]
    groups = nearest(validation, validation[farthest_points(validation, N_GROUPS)], 1).positions
    extreme_outliers, gaps = sample.positions[is_extreme], gap_ratio(first[:GAP_ROWS])
    prepared = Prepared(
        projection,
        points,
        squared_residuals[order],
        ranks,
        groups[:, 0],
        extreme_outliers,
        rms_radius(points),
        gaps,
    )
    if len(ranks) == 1:
        return prepared
    if projection.axes is None:
        validation = validation @ principal_axes(rows, centred, n_components, seed)[1]
    return replace(
        prepared, pca_trustworthiness=prepared.quality(validation[:, :n_components]).trustworthiness
    )


def _extreme_outliers(rows: Any) -> Array:
    """Return a mask of the few rows, if any, that lie far beyond all the others."""
    count = rows.shape[0]
    if sparse.issparse(rows):
        distances = dense(abs(rows).max(axis=1)).ravel().astype(np.float64)
    else:
        centre = np.median(
            rows[:: count // 64 + 1].astype(np.result_type(rows.dtype, np.float32)), axis=0
        )
        distances = np.concatenate(
            [np.abs(rows[span] - centre).max(axis=1) for span in tiles(*rows.shape)]
        )
    is_extreme = distances / EXTREME_DISTANCE > np.quantile(distances, 0.95, method="lower")
    return np.asarray(is_extreme & (is_extreme.sum() <= max(count // 200, count > 20)))
