"""Whether to believe a fitted embedding: measures of the final map, and doubts in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, rms_radius, squared_norms
from dmelm.kernels.embedding.embedder import Ensemble
from dmelm.kernels.embedding.layouts import Candidate
from dmelm.kernels.embedding.neighbors import nearest
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.embedding.quality import judged_neighbors

MIN_TRUSTWORTHINESS = 0.95
MIN_THICKNESS = 0.2
MIN_DETAIL = 0.8
MAX_MEMBER_ERROR = 0.3
# Neighbours are torn apart when they land this many times farther apart than is usual.
TEAR_STRETCH = 15
TEAR_NEIGHBORS = 30


@dataclass(frozen=True)
class Diagnosis:
    """Trustworthiness of the final map and of PCA on `n_rows` sample rows, and the doubts."""

    trustworthiness: float
    pca_trustworthiness: float
    n_rows: int
    n_neighbors: int
    doubts: tuple[str, ...]


def diagnose(
    prepared: Prepared,
    ensemble: Ensemble,
    chosen: Candidate,
    candidates: Sequence[Candidate],
    piece_shares: Sequence[float],
) -> Diagnosis:
    coordinates = ensemble(prepared.judged)
    n_rows, n_components = coordinates.shape
    misfit = f"The data does not look like a manifold of dimension {n_components}"
    # Anything fits once it is cut small enough, so only the layouts that cut least count.
    aligned = [candidate for candidate in candidates if candidate.layout == "ltsa"]
    best = min(aligned, key=lambda one: (one.n_pieces, -one.trustworthiness)).trustworthiness
    doubts = []
    if best < MIN_TRUSTWORTHINESS:
        doubts.append(
            f"{misfit}: LTSA's best trustworthiness is {best:.3f}, under {MIN_TRUSTWORTHINESS}. "
            "It must be cut, or rows that differ land together. Try more dimensions."
        )
    elif _is_torn(prepared, coordinates):
        doubts.append(
            f"{misfit}: it was torn open to lie flat, as a closed ring or a sphere must be, so "
            "some neighbours land far apart. Try one more dimension."
        )
    if len(piece_shares) > 1:
        doubts.append(pieces_doubt([f"{share:.1%}" for share in piece_shares]))
    if _is_too_thin(prepared, ensemble, chosen, coordinates):
        doubts.append(
            f"In some direction the data is thinner than the gaps between its landmarks, so "
            f"coordinate {n_components} may show bending or noise and not a true width. "
            "Try more landmarks or fewer dimensions."
        )
    if ensemble.error > MAX_MEMBER_ERROR:
        doubts.append(
            f"The networks miss the landmarks' layout by {ensemble.error:.0%} of its spread on "
            "held-out rows, so new rows are placed only roughly. Try more rows or hidden units."
        )
    return Diagnosis(
        prepared.trustworthiness(coordinates),
        prepared.pca_trustworthiness,
        n_rows,
        judged_neighbors(n_rows),
        tuple(doubts),
    )


def pieces_doubt(sizes: Sequence[str]) -> str:
    listed = ", ".join(sizes[:8]) + (", ..." if len(sizes) > 8 else "")
    return (
        f"The data falls into {len(sizes)} separate pieces, with {listed} of the rows. Each is "
        "laid out on its own, and the distances between them mean nothing."
    )


def _is_torn(prepared: Prepared, coordinates: Array) -> bool:
    """Whether rows that follow one another along the data land across the picture."""
    rows, (n_rows, n_components) = prepared.judged, coordinates.shape
    first, second = np.nonzero(prepared.ranks <= min(TEAR_NEIGHBORS, n_rows // 10))
    lengths = np.linalg.norm(coordinates[first] - coordinates[second], axis=1)
    limit = max(TEAR_STRETCH * float(np.median(lengths)), 2 * rms_radius(coordinates))
    suspects = np.flatnonzero(lengths > limit)[:500]
    # The sheets of a roll are near each other too, but across the data and not along it.
    for row, far in zip(first[suspects], second[suspects], strict=True):
        patch = rows[prepared.ranks[row] <= 2 * n_components + 2]
        tangents = np.linalg.svd(patch - patch.mean(axis=0), full_matrices=False)[2][:n_components]
        step = rows[far] - rows[row]
        if squared_norms(tangents @ step) > 0.9 * squared_norms(step):
            return True
    return False


def _is_too_thin(
    prepared: Prepared, ensemble: Ensemble, chosen: Candidate, coordinates: Array
) -> bool:
    """Whether the patches are flat in some direction while the map drops local detail."""
    if chosen.thickness >= MIN_THICKNESS:
        return False
    if chosen.thickness == 0:
        return True
    rows = prepared.judged
    closest = prepared.points[nearest(rows, prepared.points, 2).positions[:, 1]]
    stretches = squared_norms(ensemble(closest) - coordinates) / squared_norms(closest - rows)
    # A map that keeps every direction stretches the gaps to nearest rows evenly.
    return bool(np.quantile(stretches, 0.25) < MIN_DETAIL * np.quantile(stretches, 0.75))
