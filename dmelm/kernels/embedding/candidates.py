"""Candidate layouts of the landmarks, and the choice among them."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, first_near_minimum
from dmelm.kernels.embedding.components import OUTLIER
from dmelm.kernels.embedding.landmarks import Landmarks
from dmelm.kernels.embedding.patches import Patches, fit_patches
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.neighbors import neighborhoods

NEIGHBOR_COUNTS = 5
MAX_ISOMETRIC_DISTORTION = 0.1
# A fold keeps local distances, so low distortion counts only near the best trustworthiness.
FOLD_MARGIN = 0.003
# What a layout must gain in trustworthiness, or in recall, if it keeps no distances.
TRUSTWORTHINESS_MARGIN, RECALL_MARGIN = 0.02, 0.3
# A fold would halve the recall among landmarks.
MIN_UNFOLDED_RECALL = 0.7


@dataclass(frozen=True)
class Candidate:
    """The settings of one layout, and how well it did.

    `thickness` is the median ratio of a patch's least tangent extent to its greatest. Recall
    is measured among the validation rows, or among all landmarks if they are "regions".
    """

    layout: str
    n_landmarks: int
    seeding: str
    n_neighbors: int
    n_vectors: int
    n_connected: int
    n_outliers: int
    thickness: float
    distortion: float
    trustworthiness: float
    keeps_distances: bool = True
    recall: float | None = None
    group_recall: float | None = None

    def __str__(self) -> str:
        return (
            f"{self.layout} on {self.n_landmarks:,} landmarks with {self.n_neighbors} neighbours: "
            f"distortion {self.distortion:.3f}, trustworthiness {self.trustworthiness:.3f}, "
            f"recall {self.recall or 0:.2f} ({self.group_recall or 0:.2f} by group)"
        )


@dataclass(frozen=True)
class Layouts:
    """Candidates that share landmarks and patches. `labels` numbers each landmark's component."""

    candidates: tuple[Candidate, ...]
    coordinates: tuple[Array, ...]
    labels: Array


def neighbor_grid(n_components: int, n_landmarks: int) -> list[int]:
    """Return m + 2 to 4m + 10 neighbours in even ratios, as far as the landmarks allow."""
    counts = np.geomspace(n_components + 2, 4 * n_components + 10, NEIGHBOR_COUNTS).round()
    return sorted({min(int(count), n_landmarks - 1) for count in counts})


def landmark_patches(landmarks: Landmarks, n_neighbors: int, n_components: int) -> Patches:
    members = neighborhoods(landmarks.points, n_neighbors).positions
    return fit_patches(landmarks.points, members, n_components)


def describe(
    layout: str,
    prepared: Prepared,
    landmarks: Landmarks,
    patches: Patches,
    labels: Array,
    validation: Array,
    distortion: float,
) -> Candidate:
    """Return the `Candidate` of a layout that gives the validation rows these coordinates."""
    return Candidate(
        layout=layout,
        n_landmarks=len(landmarks.points),
        seeding=landmarks.plan.seeding,
        n_neighbors=patches.members.shape[1] - 1,
        n_vectors=validation.shape[1],
        n_connected=int(labels.max()) + 1,
        n_outliers=int(np.count_nonzero(labels == OUTLIER)),
        thickness=float(
            np.median(patches.extents[:, -1] / np.maximum(patches.extents[:, 0], 1e-300))
        ),
        distortion=distortion,
        **asdict(prepared.quality(validation)),
    )


def is_isometric(candidate: Candidate) -> bool:
    return candidate.distortion < MAX_ISOMETRIC_DISTORTION and candidate.keeps_distances


def is_resolved(candidate: Candidate) -> bool:
    """Return whether it unrolls a sheet that is too fine for the validation rows to score."""
    is_unfolded = (candidate.recall or 0) >= MIN_UNFOLDED_RECALL
    return candidate.seeding == "regions" and is_isometric(candidate) and is_unfolded


def fidelity(candidate: Candidate) -> float:
    """Return its trustworthiness and recall as one score, in which lost distances are worth 1."""
    recall = ((candidate.recall or 0) + (candidate.group_recall or 0)) / 2
    return (candidate.trustworthiness - 1) / TRUSTWORTHINESS_MARGIN + (recall - 1) / RECALL_MARGIN


def choose(candidates: Sequence[Candidate]) -> int:
    """Return the index of the least distorted isometric candidate, else of the most faithful."""
    if not candidates:
        raise InputError("no layout of the landmarks converged; set n_neighbors or n_landmarks")
    distortions, scores, n_parts, keeps_distances = np.array(
        [
            (one.distortion, one.trustworthiness, one.n_connected, one.keeps_distances)
            for one in candidates
        ]
    ).T
    scores = np.where(keeps_distances, scores, -np.inf)
    isometric = np.array(list(map(is_resolved, candidates)))
    if not isometric.any():
        isometric = np.array(list(map(is_isometric, candidates))) & (
            scores >= scores.max() - FOLD_MARGIN
        )
    if isometric.any():
        whole = isometric & (n_parts == n_parts[isometric].min())
        # Distortions this small are rounding, and must not decide.
        return first_near_minimum(np.where(whole, np.maximum(distortions, 1e-6), np.inf))
    # Distances between components are lost too, so more components pay more of the margin.
    lost = np.where(keeps_distances, 1 - 1 / n_parts, 1)
    best = first_near_minimum(TRUSTWORTHINESS_MARGIN * lost - scores, tolerance=1e-9)
    finalists = [best, *np.flatnonzero(keeps_distances == 0)]
    return int(max(finalists, key=lambda index: fidelity(candidates[index]) - lost[index]))
