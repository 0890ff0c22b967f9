"""Whether to believe a fitted embedding: measures of the final map, and warnings in plain words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, rms_radius, squared_norms
from dmelm.kernels.embedding.candidates import Candidate, LaidOut
from dmelm.kernels.embedding.choice import TRUSTWORTHINESS_MARGIN, is_isometric, unrolls_long_sheet
from dmelm.kernels.embedding.components import OUTLIER
from dmelm.kernels.embedding.dimension import Dimension
from dmelm.kernels.embedding.landmarks import Landmarks
from dmelm.kernels.embedding.placement import place
from dmelm.kernels.embedding.preparation import Prepared, Quality
from dmelm.kernels.embedding.quality import cross_ranks, rank_scores, validation_neighbors
from dmelm.kernels.neighbors import nearest
from dmelm.kernels.randomness import generator
from dmelm.kernels.regions import k_means

# Sheets that are laid out right score above this, and folded ones below.
MIN_TRUSTWORTHINESS = 0.95
# A layout that is stretched to lie flat must still keep this share of each row's neighbours.
MIN_RECALL = 0.5
# A layout for clusters gives up distances, and should not lose this much to PCA besides.
PCA_MARGIN = 0.05
# Where k-means leaves this share of what it leaves of a Gaussian, it has found no groups.
CLOUD_SCATTER = 0.94
# Patches are flat below this ratio of their least extent to their greatest.
MIN_THICKNESS = 0.2
# The least ratio of the lower to the upper quartile of squared stretches that counts as even.
MIN_DETAIL = 0.8
MAX_MAP_ERROR = 0.3
# Neighbours are torn apart when their gap is stretched this many times more than is usual.
TEAR_STRETCH = 20
TEAR_NEIGHBORS = 30


@dataclass(frozen=True)
class Diagnostics:
    """Trustworthiness of the final map and of PCA on `n_rows` sample rows, and the warnings."""

    trustworthiness: float
    pca_trustworthiness: float
    n_rows: int
    n_neighbors: int
    warnings: tuple[str, ...]


def needs_more_coordinates(candidates: Sequence[Candidate], is_torn: bool) -> bool:
    """Return whether the data, laid out as a sheet and in one piece, must fold or tear."""
    if any(map(unrolls_long_sheet, candidates)):
        return False
    if not any(candidate.keeps_distances for candidate in candidates):
        return True
    return is_torn or _least_cut(candidates).trustworthiness < MIN_TRUSTWORTHINESS


def _least_cut(candidates: Sequence[Candidate]) -> Candidate:
    """Return the first layout's best in the fewest pieces: anything fits once it is cut small."""
    firsts = [candidate for candidate in candidates if candidate.layout == candidates[0].layout]
    return min(firsts, key=lambda one: (one.n_connected, -one.trustworthiness))


def diagnose(
    prepared: Prepared,
    forward: Callable[[Array], Array],
    error: float,
    component_shares: Sequence[float],
    is_torn: bool,
    *,
    chosen: Candidate,
    candidates: Sequence[Candidate],
    dimension: Dimension,
) -> Diagnostics:
    """Score the fitted map, whose held-out `error` is given, and warn of each way it is poor."""
    coordinates = forward(prepared.validation)
    n_rows, n_components = coordinates.shape
    quality, warnings = prepared.quality(coordinates), []
    if any(map(unrolls_long_sheet, candidates)):
        # The validation rows are too sparse to score it.
        reason = None
    elif is_torn or _was_cut(candidates, chosen, dimension, n_components):
        reason = (
            "it was cut open to lie flat, as a closed ring or a sphere must be, so some neighbours "
            "land far apart. Try one more dimension."
        )
    elif chosen.keeps_distances:
        reason = _flaw_of_sheet(prepared, coordinates, quality, chosen)
    else:
        reason = _flaw_of_clusters(prepared, quality)
    if reason:
        warnings.append(
            f"The data does not look like a manifold of dimension {n_components}: {reason}"
        )
    if len(component_shares) > 1:
        warnings.append(components_warning([f"{share:.1%}" for share in component_shares]))
    if _is_too_thin(prepared, forward, chosen, coordinates):
        warnings.append(
            f"In some direction the data is thinner than the gaps between its landmarks, so "
            f"coordinate {n_components} may show bending or noise and not a true width. "
            "Try more landmarks or fewer dimensions."
        )
    if error > MAX_MAP_ERROR:
        warnings.append(
            f"The map misses the landmarks' layout by {error:.0%} of its spread on held-out rows, "
            "so new rows are placed only roughly. Try more rows, more dimensions or more units."
        )
    return Diagnostics(
        quality.trustworthiness,
        prepared.pca_trustworthiness,
        n_rows,
        validation_neighbors(n_rows),
        tuple(warnings),
    )


def _was_cut(
    candidates: Sequence[Candidate], chosen: Candidate, dimension: Dimension, n_components: int
) -> bool:
    """Return whether one connected sheet folds when whole, and so was laid out with cuts."""
    whole = _least_cut(candidates)
    is_sheet = dimension.is_clear and dimension.estimate <= n_components
    folds = whole.keeps_distances and whole.trustworthiness < MIN_TRUSTWORTHINESS
    is_better = chosen.trustworthiness > whole.trustworthiness + TRUSTWORTHINESS_MARGIN
    return is_sheet and whole.n_connected == 1 and folds and is_better


def _flaw_of_sheet(
    prepared: Prepared, coordinates: Array, quality: Quality, chosen: Candidate
) -> str | None:
    """Return what is wrong with a map that is meant to keep distances, if anything."""
    advice = 'Try more dimensions, or layout="tsne" if only nearness counts.'
    if quality.trustworthiness < MIN_TRUSTWORTHINESS:
        # Noise that the projection dropped lowers the score, but does not harm the picture.
        ranks = cross_ranks(
            prepared.validation, coordinates, validation_neighbors(len(coordinates))
        )
        if rank_scores(ranks).mean() < MIN_TRUSTWORTHINESS:
            return (
                f"the map's trustworthiness is {quality.trustworthiness:.3f}, under "
                f"{MIN_TRUSTWORTHINESS}, so rows that differ land together. {advice}"
            )
    elif not is_isometric(chosen) and quality.recall < MIN_RECALL:
        return f"it was squeezed flat, and most rows lose most of their neighbours. {advice}"
    return None


def _flaw_of_clusters(prepared: Prepared, quality: Quality) -> str | None:
    """Return what is wrong with a map in which only nearness counts, if anything.

    Low trustworthiness alone is no flaw: the noise within a cluster has no picture.
    """
    if prepared.pca_trustworthiness < MIN_TRUSTWORTHINESS and _is_one_cloud(prepared.validation):
        return (
            "it is one cloud with no clear groups, so clumps in the picture may be chance. "
            "Try more dimensions."
        )
    if quality.trustworthiness < min(
        MIN_TRUSTWORTHINESS, prepared.pca_trustworthiness - PCA_MARGIN
    ):
        return (
            f"the map's trustworthiness is {quality.trustworthiness:.3f}, and a flat projection's "
            f"is {prepared.pca_trustworthiness:.3f}. Try more landmarks."
        )
    return None


def _is_one_cloud(points: Array) -> bool:
    """Return whether k-means fits the points no better than it fits a Gaussian of their spread.

    This is the gap statistic of Tibshirani, Walther and Hastie (2001), on a Gaussian reference.
    """
    spreads = np.linalg.svd(points - points.mean(axis=0), compute_uv=False)
    gaussian = generator(0, "cloud").standard_normal((len(points), len(spreads)))
    gaussian -= gaussian.mean(axis=0)
    gaussian *= spreads / np.linalg.norm(gaussian, axis=0)

    def scatter(rows: Array, count: int) -> float:
        return float(np.mean(nearest(rows, k_means(rows, rows[:count]), 1).distances ** 2))

    counts = [count for count in (2, 4, 8, 16, 32) if 5 * count <= len(points)]
    return bool(counts) and all(
        scatter(points, count) > CLOUD_SCATTER * scatter(gaussian, count) for count in counts
    )


def exclusion_notes(n_copies: int, n_outliers: int) -> list[str]:
    """Return notes on the copies and outliers that an exact LTSA left out of its solve."""
    notes = []
    if n_copies:
        notes.append(
            f"Repeated rows: {n_copies:,}. Each has the coordinates of the row that it repeats."
        )
    if n_outliers:
        notes.append(
            f"Outliers: {n_outliers:,}. They are far from their neighbours, so they were left out "
            "of the alignment and placed from the rows near them."
        )
    return notes


def components_warning(sizes: Sequence[str]) -> str:
    listed = ", ".join(sizes[:8]) + (", ..." if len(sizes) > 8 else "")
    return (
        f"The data falls into {len(sizes)} separate pieces, with {listed} of the rows. Each is "
        "laid out on its own, since they touch at too few rows to be aligned, and the "
        "distances between them mean nothing."
    )


def _is_too_thin(
    prepared: Prepared, forward: Callable[[Array], Array], chosen: Candidate, coordinates: Array
) -> bool:
    """Return whether the patches are flat in some direction while the map drops local detail."""
    if chosen.thickness >= MIN_THICKNESS or not chosen.keeps_distances or chosen.finer_than_sample:
        return False
    if chosen.thickness == 0:
        return True
    rows = prepared.validation
    closest = prepared.points[nearest(rows, prepared.points, 2).positions[:, 1]]
    stretches = squared_norms(forward(closest) - coordinates) / squared_norms(closest - rows)
    # A map that keeps every direction stretches the gaps to nearest rows evenly.
    return bool(np.quantile(stretches, 0.25) < MIN_DETAIL * np.quantile(stretches, 0.75))


def component_shares(prepared: Prepared, landmarks: Landmarks, layout: LaidOut) -> list[float]:
    """Return the share of the rows in each of the layout's components, from the largest."""
    if layout.candidate.n_connected == 1:
        return [1.0]
    kept = layout.labels != OUTLIER
    labels = layout.labels[kept]
    # Centres of the sample cover it evenly, however dense its rows are.
    if not landmarks.are_rows and not landmarks.finer_than_sample:
        labels = labels[nearest(prepared.points, landmarks.points[kept], 1).positions[:, 0]]
    sizes = np.bincount(labels, minlength=layout.candidate.n_connected)
    return sorted((sizes / len(labels)).tolist(), reverse=True)


def is_torn(prepared: Prepared, landmarks: Landmarks, layout: LaidOut) -> bool:
    """Return whether rows that follow one another along a sheet land across the picture."""
    candidate, kept = layout.candidate, layout.labels != OUTLIER
    if not candidate.keeps_distances or candidate.finer_than_sample:
        return False
    rows, n_components = prepared.validation, layout.coordinates.shape[1]
    placement = place(rows, landmarks.points[kept], n_components, candidate.n_neighbors)
    coordinates, n_rows = placement.of(layout.coordinates[kept]), len(rows)
    first, second = np.nonzero(prepared.ranks <= min(TEAR_NEIGHBORS, n_rows // 10))
    lengths = np.linalg.norm(coordinates[first] - coordinates[second], axis=1)
    gaps = np.linalg.norm(rows[first] - rows[second], axis=1)
    usual_stretch = np.median(lengths) / (np.median(gaps) or 1.0)
    is_far = lengths > np.maximum(TEAR_STRETCH * usual_stretch * gaps, 2 * rms_radius(coordinates))
    suspects = np.flatnonzero(is_far)
    # Pairs across a tear are few beside those across the sheets of a roll, and nearer.
    suspects = suspects[np.argsort(prepared.ranks[first[suspects], second[suspects]])[:500]]
    # The sheets of a roll are near each other too, but across the data and not along it.
    for row, far in zip(first[suspects], second[suspects], strict=True):
        patch = rows[prepared.ranks[row] <= 2 * n_components + 2]
        tangents = np.linalg.svd(patch - patch.mean(axis=0), full_matrices=False)[2][:n_components]
        step = rows[far] - rows[row]
        if squared_norms(tangents @ step) > 0.9 * squared_norms(step):
            return True
    return False


def extreme_outlier_notes(outliers: Sequence[tuple[int, str | int]]) -> list[str]:
    """Return a note on the rows that lay too far out to take part in the projection, if any."""
    return [
        f"Far outliers: {len(outliers):,}, such as row {row:,} (counting from 0) in column "
        f"{column!r}. They lie beyond all other rows, so they were kept from shaping the picture."
        for row, column in outliers[:1]
    ]
