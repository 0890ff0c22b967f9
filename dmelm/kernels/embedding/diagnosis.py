"""Whether to believe a fitted embedding: measures of the final map, and doubts in plain words."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, squared_norms
from dmelm.kernels.embedding.embedder import Ensemble
from dmelm.kernels.embedding.layouts import Candidate
from dmelm.kernels.embedding.lesson import Lesson
from dmelm.kernels.embedding.neighbors import nearest
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.embedding.quality import judged_neighbors

MIN_TRUSTWORTHINESS = 0.95
MIN_THICKNESS = 0.2
MIN_DETAIL = 0.8
MAX_MEMBER_ERROR = 0.3


@dataclass(frozen=True)
class Diagnosis:
    """Trustworthiness of the final map and of PCA on `n_rows` sample rows, and the doubts."""

    trustworthiness: float
    pca_trustworthiness: float
    n_rows: int
    n_neighbors: int
    doubts: tuple[str, ...]


def misfit(n_components: int, candidates: Sequence[Candidate], is_torn: bool) -> str | None:
    """Why the data is no manifold of this dimension, if it is not."""
    verdict = f"The data does not look like a manifold of dimension {n_components}"
    # Anything fits once it is cut small enough, so only the layouts that cut least count.
    aligned = [candidate for candidate in candidates if candidate.layout == "ltsa"] or candidates
    best = min(aligned, key=lambda one: (one.n_pieces, -one.trustworthiness))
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
    ensemble: Ensemble,
    chosen: Candidate,
    candidates: Sequence[Candidate],
    lesson: Lesson,
) -> Diagnosis:
    coordinates, piece_shares = ensemble(prepared.judged), lesson.piece_shares
    n_rows, n_components = coordinates.shape
    doubts = list(filter(None, [misfit(n_components, candidates, lesson.is_torn)]))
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


def oddities(n_copies: int, n_outliers: int) -> list[str]:
    """What an exact LTSA set aside before it solved."""
    notes = [
        f"Repeated rows: {n_copies:,}. Each has the coordinates of the row that it repeats.",
        f"Outliers: {n_outliers:,}. No patch holds them firmly, so they were left out of the "
        "alignment and placed from the rows near them.",
    ]
    return [note for note, count in zip(notes, (n_copies, n_outliers), strict=True) if count]


def pieces_doubt(sizes: Sequence[str]) -> str:
    listed = ", ".join(sizes[:8]) + (", ..." if len(sizes) > 8 else "")
    return (
        f"The data falls into {len(sizes)} separate pieces, with {listed} of the rows. Each is "
        "laid out on its own, since they do not touch or only hinge on one another, and the "
        "distances between them mean nothing."
    )


def _is_too_thin(
    prepared: Prepared, ensemble: Ensemble, chosen: Candidate, coordinates: Array
) -> bool:
    """Whether the patches are flat in some direction while the map drops local detail."""
    if chosen.thickness >= MIN_THICKNESS or chosen.layout == "tsne":
        return False
    if chosen.thickness == 0:
        return True
    rows = prepared.judged
    closest = prepared.points[nearest(rows, prepared.points, 2).positions[:, 1]]
    stretches = squared_norms(ensemble(closest) - coordinates) / squared_norms(closest - rows)
    # A map that keeps every direction stretches the gaps to nearest rows evenly.
    return bool(np.quantile(stretches, 0.25) < MIN_DETAIL * np.quantile(stretches, 0.75))
