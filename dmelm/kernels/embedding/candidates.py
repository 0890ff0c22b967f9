"""Candidate layouts of the landmarks, and their scores."""

from dataclasses import asdict, dataclass

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.components import OUTLIER
from dmelm.kernels.embedding.landmarks import Landmarks
from dmelm.kernels.embedding.patches import Patches, fit_patches
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.neighbors import neighborhoods


@dataclass(frozen=True)
class Candidate:
    """The settings of one layout, and how well it did.

    `thickness` is the median ratio of a patch's least tangent extent to its greatest. Recall is
    measured among the validation rows, or among all landmarks if they are `finer_than_sample`.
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
    recall: float
    group_recall: float
    keeps_distances: bool = True
    finer_than_sample: bool = False

    def __str__(self) -> str:
        return (
            f"{self.layout} on {self.n_landmarks:,} landmarks with {self.n_neighbors} neighbours: "
            f"distortion {self.distortion:.3f}, trustworthiness {self.trustworthiness:.3f}, "
            f"recall {self.recall:.2f} ({self.group_recall:.2f} by group)"
        )


@dataclass(frozen=True)
class LaidOut:
    """One candidate with its landmarks' coordinates. `labels` numbers each one's component."""

    candidate: Candidate
    coordinates: Array
    labels: Array


@dataclass(frozen=True)
class Layouts:
    """Candidates that share landmarks and patches. `labels` numbers each landmark's component."""

    candidates: tuple[Candidate, ...]
    coordinates: tuple[Array, ...]
    labels: Array

    def pick(self, index: int) -> LaidOut:
        return LaidOut(self.candidates[index], self.coordinates[index], self.labels)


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
        finer_than_sample=landmarks.finer_than_sample,
        **asdict(prepared.quality(validation)),
    )
