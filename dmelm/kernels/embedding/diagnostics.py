"""Whether to believe a fitted embedding: measures of the final map, and warnings in plain words."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, rms_radius, squared_norms
from dmelm.kernels.embedding.candidates import Candidate, LaidOut
from dmelm.kernels.embedding.choice import unrolls_long_sheet
from dmelm.kernels.embedding.components import OUTLIER
from dmelm.kernels.embedding.landmarks import Landmarks
from dmelm.kernels.embedding.placement import place
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.embedding.quality import validation_neighbors
from dmelm.kernels.neighbors import nearest

MIN_TRUSTWORTHINESS = 0.95
MIN_THICKNESS = 0.2
MIN_DETAIL = 0.8
MAX_MEMBER_ERROR = 0.3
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


def misfit(
    n_components: int, candidates: Sequence[Candidate], is_torn: bool, is_clustered: bool = False
) -> str | None:
    """Return why the data is no manifold of this dimension, or None if it is one."""
    verdict = f"The data does not look like a manifold of dimension {n_components}"
    if any(map(unrolls_long_sheet, candidates)):
        return None
    if not any(candidate.keeps_distances for candidate in candidates) and is_clustered:
        return f"{verdict}, so it was laid out as clusters, and only nearness counts."
    # Anything fits once it is cut small enough, so only the layouts that cut least count.
    aligned = [candidate for candidate in candidates if candidate.layout == candidates[0].layout]
    best = min(aligned, key=lambda one: (one.n_connected, -one.trustworthiness))
    if best.trustworthiness < MIN_TRUSTWORTHINESS:
        return (
            f"{verdict}: laid out whole, its best trustworthiness is {best.trustworthiness:.3f}, "
            f"under {MIN_TRUSTWORTHINESS}. It must be cut, or rows that differ land together. "
            "Try more dimensions."
        )
    if is_torn:
        return (
            f"{verdict}: it was torn open to lie flat, as a closed ring or a sphere must be, so "
            "some neighbours land far apart. Try one more dimension."
        )
    return None


def diagnose(
    prepared: Prepared,
    forward: Callable[[Array], Array],
    error: float,
    component_shares: Sequence[float],
    is_torn: bool,
    *,
    chosen: Candidate,
    candidates: Sequence[Candidate],
    is_clustered: bool,
) -> Diagnostics:
    coordinates = forward(prepared.validation)
    n_rows, n_components = coordinates.shape
    warnings = list(filter(None, [misfit(n_components, candidates, is_torn, is_clustered)]))
    if len(component_shares) > 1:
        warnings.append(components_warning([f"{share:.1%}" for share in component_shares]))
    if _is_too_thin(prepared, forward, chosen, coordinates):
        warnings.append(
            f"In some direction the data is thinner than the gaps between its landmarks, so "
            f"coordinate {n_components} may show bending or noise and not a true width. "
            "Try more landmarks or fewer dimensions."
        )
    if error > MAX_MEMBER_ERROR:
        warnings.append(
            f"The networks miss the landmarks' layout by {error:.0%} of its spread on "
            "held-out rows, so new rows are placed only roughly. Try more rows or hidden units."
        )
    return Diagnostics(
        prepared.quality(coordinates).trustworthiness,
        prepared.pca_trustworthiness,
        n_rows,
        validation_neighbors(n_rows),
        tuple(warnings),
    )


def exclusion_notes(n_copies: int, n_outliers: int) -> list[str]:
    """Return notes on the copies and outliers that an exact LTSA left out of its solve."""
    notes = [
        f"Repeated rows: {n_copies:,}. Each has the coordinates of the row that it repeats.",
        f"Outliers: {n_outliers:,}. No patch holds them firmly, so they were left out of the "
        "alignment and placed from the rows near them.",
    ]
    return [note for note, count in zip(notes, (n_copies, n_outliers), strict=True) if count]


def components_warning(sizes: Sequence[str]) -> str:
    listed = ", ".join(sizes[:8]) + (", ..." if len(sizes) > 8 else "")
    return (
        f"The data falls into {len(sizes)} separate pieces, with {listed} of the rows. Each is "
        "laid out on its own, since they do not touch or only hinge on one another, and the "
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


def extreme_outlier_notes(positions: Array) -> list[str]:
    """Return a note on the rows that lay too far out to take part in the projection, if any."""
    return [
        f"Far outliers: {len(positions):,}, such as row {row:,} (counting from 0). They lie beyond "
        "all other rows, so they were kept from shaping the picture."
        for row in positions[:1]
    ]
