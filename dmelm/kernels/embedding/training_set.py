"""The ensemble's training set: the landmarks' layout, carried over to the sample's rows."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.candidates import LaidOut
from dmelm.kernels.embedding.components import OUTLIER, OUTLIER_RADIUS
from dmelm.kernels.embedding.landmarks import Landmarks, n_reserved
from dmelm.kernels.embedding.patches import alignment_matrix, fit_patches
from dmelm.kernels.embedding.placement import place
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.layers import FeatureMap, hidden
from dmelm.kernels.neighbors import NeighborIndex, exact_index
from dmelm.kernels.regions import build_index

# More rows than these hardly improve the networks, or the estimate of their bending.
MAX_PLACED_ROWS = 24_000
MAX_PENALTY_ROWS = 8000


@dataclass(frozen=True)
class Alignment:
    """The alignment matrix of patches on the landmarks at `positions`, in CSR form."""

    positions: Array
    values: Array
    columns: Array
    starts: Array

    def penalty(self, features: FeatureMap, landmarks: Array) -> Array:
        """Return ``H' Phi H`` for each unit of weight: how far the features bend in the patches."""
        phi = sparse.csr_array((self.values, self.columns, self.starts))
        values = hidden(features, landmarks[self.positions])
        values -= values.mean(axis=0)
        return np.asarray(values.T @ (phi @ values) / max(phi.trace(), 1.0))


@dataclass(frozen=True)
class TrainingSet:
    """Inputs and targets for the members. The first `n_landmarks` rows are the landmarks.

    `kept` marks those of the layout's landmarks that are not outliers.
    """

    inputs: Array
    targets: Array
    n_landmarks: int
    alignment: Alignment
    kept: Array

    @property
    def landmarks(self) -> Array:
        return self.inputs[: self.n_landmarks]

    @property
    def has_placed_rows(self) -> bool:
        return len(self.inputs) > self.n_landmarks


def make_training_set(prepared: Prepared, landmarks: Landmarks, layout: LaidOut) -> TrainingSet:
    """Return the layout's landmarks, less outliers, and sample rows placed among them."""
    kept = layout.labels != OUTLIER
    inputs, targets = landmarks.points[kept].astype(np.float64), layout.coordinates[kept]
    n_landmarks, n_components = targets.shape
    n_neighbors = layout.candidate.n_neighbors
    search = build_index(inputs) if landmarks.index else exact_index(inputs)
    alignment = alignment_of(inputs, n_neighbors, n_components, search)
    if not landmarks.are_rows:
        n_unreserved = len(prepared.points) - n_reserved(len(prepared.points))
        rows = prepared.points[: min(MAX_PLACED_ROWS, n_unreserved)]
        placement = place(rows, inputs, n_components, n_neighbors, search)
        radii = search.query(inputs, n_neighbors + 1).distances[:, -1]
        is_near = placement.gaps <= OUTLIER_RADIUS * radii[placement.positions[:, 0]]
        targets = np.vstack([targets, placement.of(targets)[is_near]])
        inputs = np.vstack([inputs, rows[is_near]])
    return TrainingSet(inputs, targets, n_landmarks, alignment, kept)


def alignment_of(
    landmarks: Array, n_neighbors: int, n_components: int, search: NeighborIndex | None = None
) -> Alignment:
    """Return the alignment of all patches, or of an even share where landmarks are many."""
    is_few = len(landmarks) <= MAX_PENALTY_ROWS
    step = 1 if is_few else -(-len(landmarks) * (n_neighbors + 1) // MAX_PENALTY_ROWS)
    search = search or exact_index(landmarks)
    members = search.query(landmarks[::step], n_neighbors + 1).positions
    positions, renumbered = np.unique(members, return_inverse=True)
    phi = alignment_matrix(fit_patches(landmarks[positions], renumbered, n_components))
    return Alignment(positions, phi.data, phi.indices, phi.indptr)
