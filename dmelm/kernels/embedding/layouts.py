"""Candidate layouts of the landmarks, and the choice among them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, first_near_minimum
from dmelm.kernels.embedding.eigensolver import UnsolvedError
from dmelm.kernels.embedding.landmarks import Landmarks
from dmelm.kernels.embedding.ltsa import align, assemble, on_principal_axes, unit_coordinates
from dmelm.kernels.embedding.metric_fit import fit_metric, jacobians
from dmelm.kernels.embedding.neighbors import neighborhoods
from dmelm.kernels.embedding.patches import Patches, fit_patches
from dmelm.kernels.embedding.pieces import STRAY
from dmelm.kernels.embedding.placement import place
from dmelm.kernels.embedding.preparation import Prepared

EXTRA_VECTORS = (0, 2, 5)
NEIGHBOR_COUNTS = 5
MAX_ISOMETRIC_DISTORTION = 0.1
# A fold keeps local distances, so low distortion counts only near the best trustworthiness.
FOLD_MARGIN = 0.003
# What t-SNE must gain, since it keeps no distances.
TSNE_MARGIN = 0.02
# For each unit of perplexity: a small one keeps detail too fine for trustworthiness to see.
PERPLEXITY_MARGIN = 2e-4


@dataclass(frozen=True)
class Candidate:
    """The settings of one layout, and how well it did.

    `thickness` is the median ratio of a patch's least tangent extent to its greatest.
    """

    layout: str
    n_landmarks: int
    seeding: str
    n_neighbors: int
    n_vectors: int
    n_pieces: int
    n_outliers: int
    thickness: float
    distortion: float
    trustworthiness: float


@dataclass(frozen=True)
class Layouts:
    """Candidates that share landmarks and patches. `labels` numbers each landmark's piece."""

    candidates: tuple[Candidate, ...]
    coordinates: tuple[Array, ...]
    labels: Array


def neighbor_grid(n_components: int, n_landmarks: int) -> list[int]:
    """From m + 2 to 4m + 10 neighbours in even ratios, as far as the landmarks allow."""
    counts = np.geomspace(n_components + 2, 4 * n_components + 10, NEIGHBOR_COUNTS).round()
    return sorted({min(int(count), n_landmarks - 1) for count in counts})


def landmark_patches(landmarks: Landmarks, n_neighbors: int, n_components: int) -> Patches:
    members = neighborhoods(landmarks.points, n_neighbors).positions
    return fit_patches(landmarks.points, members, n_components)


def ltsa_layouts(
    prepared: Prepared,
    landmarks: Landmarks,
    patches: Patches,
    *,
    metric_fit: bool,
    seed: int,
    memory: float,
) -> Layouts:
    """One candidate for each number of extra eigenvectors; none if the solve fails."""
    _, size, n_components = patches.bases.shape
    extras = EXTRA_VECTORS if metric_fit else (0,)
    try:
        labels, pieces = align(
            patches, n_components + extras[-1], balanced=True, seed=seed, memory=memory
        )
    except UnsolvedError:
        return Layouts((), (), np.zeros(len(patches.members), np.intp))
    placed = labels != STRAY
    placement = place(prepared.judged, landmarks.points[placed], n_components, size - 1)
    slopes = [jacobians(piece.patches, piece.eigenpairs.vectors) for piece in pieces]
    sizes = [len(piece.positions) for piece in pieces]
    candidates, layouts = [], []
    for extra in extras:
        fits = [fit_metric(own[:, :, : n_components + extra]) for own in slopes]
        by_piece = [
            on_principal_axes(piece.own_vectors[:, : len(mapping)] @ mapping)
            if metric_fit
            else unit_coordinates(piece, n_components)
            for piece, (mapping, _) in zip(pieces, fits, strict=True)
        ]
        layouts.append(assemble(patches, labels, by_piece))
        error = np.sqrt(np.average([distortion**2 for _, distortion in fits], weights=sizes))
        judged = placement.of(layouts[-1][placed])
        candidate = describe("ltsa", prepared, landmarks, patches, labels, judged, float(error))
        candidates.append(replace(candidate, n_vectors=n_components + extra))
    return Layouts(tuple(candidates), tuple(layouts), labels)


def describe(
    layout: str,
    prepared: Prepared,
    landmarks: Landmarks,
    patches: Patches,
    labels: Array,
    judged: Array,
    distortion: float,
) -> Candidate:
    """`judged` holds the coordinates that the layout gives to the judged rows."""
    return Candidate(
        layout=layout,
        n_landmarks=len(landmarks.points),
        seeding=landmarks.plan.seeding,
        n_neighbors=patches.members.shape[1] - 1,
        n_vectors=judged.shape[1],
        n_pieces=int(labels.max()) + 1,
        n_outliers=int(np.count_nonzero(labels == STRAY)),
        thickness=float(np.median(patches.extents[:, -1] / patches.extents[:, 0])),
        distortion=distortion,
        trustworthiness=prepared.trustworthiness(judged),
    )


def is_isometric(candidate: Candidate) -> bool:
    return candidate.distortion < MAX_ISOMETRIC_DISTORTION and candidate.layout != "tsne"


def _score(candidate: Candidate) -> float:
    if candidate.layout != "tsne":
        return candidate.trustworthiness
    return candidate.trustworthiness - TSNE_MARGIN - PERPLEXITY_MARGIN * candidate.n_neighbors


def choose(candidates: Sequence[Candidate]) -> int:
    """The least distortion if some layout is near isometric, else the best trustworthiness."""
    if not candidates:
        raise InputError("no layout of the landmarks converged; set n_neighbors or n_landmarks")
    distortions = np.array([candidate.distortion for candidate in candidates])
    scores = np.array(list(map(_score, candidates)))
    pieces = np.array([candidate.n_pieces for candidate in candidates])
    isometric = np.array(list(map(is_isometric, candidates))) & (
        scores >= scores.max() - FOLD_MARGIN
    )
    if isometric.any():
        whole = isometric & (pieces == pieces[isometric].min())
        # Distortions this small are rounding, and must not decide.
        return first_near_minimum(np.where(whole, np.maximum(distortions, 1e-6), np.inf))
    # Distances between pieces are lost as t-SNE's are, so more pieces pay more of its margin.
    lost = TSNE_MARGIN * (1 - pieces.min() / pieces)
    return first_near_minimum(lost - scores, tolerance=1e-9)
