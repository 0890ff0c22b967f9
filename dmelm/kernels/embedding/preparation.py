"""From a sample of raw rows to the points on which landmarks are found and layouts scored."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, dense, rms_radius, tiles
from dmelm.kernels.embedding.balancing import fit_balance, robust_scales
from dmelm.kernels.embedding.columns import FeatureGroup, column_name
from dmelm.kernels.embedding.landmarks import farthest_points
from dmelm.kernels.embedding.quality import (
    VALIDATION_ROWS,
    gap_ratio,
    neighbor_ranks,
    rank_scores,
    shown_ranks,
    validation_neighbors,
)
from dmelm.kernels.embedding.repeats import MIN_COPIES, RepeatedRows, repeated_rows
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
    positions : (n,)
        The rows' positions in the input.
    ranks, groups
        The neighbours of the first rows by their distances before projection, and their regions.
    extreme_outliers
        For each lone row that lay too far out to take part: its position in the input, and the
        name or position of the column in which it lay farthest.
    repeated
        The rows of which the sample holds many copies, if any.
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
    repeated: RepeatedRows | None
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
        lost = self.rounded(np.sqrt(squared_residuals), 64)
        return self.rounded(points.clip(-most, most)).astype(dtype), lost

    def rounded(self, values: Array, n_steps: int = 1) -> Array:
        return np.asarray(np.rint(values / (n_steps * self.step)) * (n_steps * self.step))


def prepare(
    sample: Sample,
    *,
    n_components: int,
    standardize: bool | None,
    cosine: bool,
    project: bool,
    denoise: bool,
    seed: int,
    columns: Sequence[FeatureGroup] | None = None,
) -> Prepared:
    """Fit the projection, and return the sample after it.

    With `standardize` None, the `columns` of a table are balanced if their units differ.
    """
    rows, positions, balance = sample.rows, sample.positions, None
    if standardize is None and columns and not cosine:
        balance = fit_balance(rows, columns)
    extreme_rows, extreme_columns = np.arange(0), np.arange(0)
    # A row of length 1 is never far out.
    if not cosine:
        measured = rows if balance is None else balance(dense(rows))
        extreme_rows, extreme_columns = _extreme_outliers(measured, bool(standardize))
    if len(extreme_rows):
        kept = np.delete(np.arange(len(positions)), extreme_rows)
        rows, positions = rows[kept], positions[kept]

    centred = centring(rows, bool(standardize), cosine, balance)
    projection = fit_projection(rows, centred, n_components, seed, denoise) if project else centred
    points, squared_residuals = projection.split(rows)
    copies = find_copies(signatures(points))
    order = generator(seed, "shuffle").permutation(copies.originals)
    points, unprojected = points[order], centred.uncentred(rows[order[:VALIDATION_ROWS]])
    ranks, radius = neighbor_ranks(unprojected), rms_radius(points)
    validation = points[: len(ranks)]
    groups = nearest(validation, validation[farthest_points(validation, N_GROUPS)], 1).positions
    repeated = copies.originals[np.bincount(copies.owner) >= MIN_COPIES]
    prepared = Prepared(
        projection=projection,
        points=points,
        squared_residuals=squared_residuals[order],
        positions=positions[order],
        ranks=ranks,
        groups=groups[:, 0],
        extreme_outliers=tuple(
            (int(sample.positions[row]), column_name(columns, int(feature)))
            for row, feature in zip(extreme_rows, extreme_columns, strict=True)
        ),
        repeated=repeated_rows(rows[repeated], centred, radius) if len(repeated) else None,
        radius=radius,
        gap_ratio=gap_ratio(unprojected[:GAP_ROWS]),
    )
    if len(ranks) == 1:
        return prepared
    if projection.axes is None:
        validation = validation @ principal_axes(rows, centred, n_components, seed)[1]
    linear = prepared.quality(validation[:, :n_components])
    return replace(prepared, pca_trustworthiness=linear.trustworthiness)


def _extreme_outliers(rows: Any, standardize: bool) -> tuple[Array, Array]:
    """Return the few rows, if any, that lie far beyond the others, and the column where each does.

    Columns that will be standardised are judged each by its own spread.
    """
    count = rows.shape[0]
    if sparse.issparse(rows):
        gaps = abs(rows)
        distances, columns = (dense(found).ravel() for found in (gaps.max(1), gaps.argmax(1)))
    else:
        if standardize:
            centres, spreads = robust_scales(rows)
            spreads[spreads == 0] = 1
        else:
            some = rows[:: count // 64 + 1].astype(np.result_type(rows.dtype, np.float32))
            centres, spreads = np.median(some, axis=0), None
        distances, columns = np.empty(count), np.empty(count, np.intp)
        for span in tiles(*rows.shape):
            gaps = np.abs(rows[span] - centres)
            gaps = gaps if spreads is None else gaps / spreads
            distances[span], columns[span] = gaps.max(axis=1), gaps.argmax(axis=1)
    usual = np.quantile(distances, 0.95, method="lower")
    extreme = np.flatnonzero(distances / EXTREME_DISTANCE > usual)
    # More of them than this are a part of the data.
    most = max(count // 200, 1) if count > 20 else 0
    extreme = extreme if len(extreme) <= most else extreme[:0]
    return extreme, columns[extreme]
