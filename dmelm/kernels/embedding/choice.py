"""The choice among candidate layouts, and the rules by which a search stops early."""

from collections.abc import Callable, Sequence

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import first_near_minimum
from dmelm.kernels.embedding.candidates import Candidate

MAX_ISOMETRIC_DISTORTION = 0.1
# A fold keeps local distances, so low distortion counts only near the best trustworthiness.
FOLD_MARGIN = 0.003
# What a layout must gain in trustworthiness, or in recall, if it keeps no distances.
TRUSTWORTHINESS_MARGIN, RECALL_MARGIN = 0.02, 0.3
# Distances that are off by over half say no more than those of a layout that keeps none.
MEANINGLESS_DISTORTION = 0.5
# A fold would halve the recall among landmarks.
MIN_UNFOLDED_RECALL = 0.7
# A layout with more may still hold a bridge between layers, which finer regions would not.
SETTLED_DISTORTION = 0.05
# Less distortion than this cannot be seen in a picture.
FLAWLESS_DISTORTION = 0.003


def is_isometric(candidate: Candidate) -> bool:
    return candidate.distortion < MAX_ISOMETRIC_DISTORTION and candidate.keeps_distances


def unrolls_long_sheet(candidate: Candidate) -> bool:
    """Return whether it unrolls a sheet that is too fine for the validation rows to score."""
    is_unfolded = candidate.recall >= MIN_UNFOLDED_RECALL
    return candidate.finer_than_sample and is_isometric(candidate) and is_unfolded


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
    isometric = np.array(list(map(unrolls_long_sheet, candidates)))
    if not isometric.any():
        is_unfolded = scores >= scores.max() - FOLD_MARGIN
        isometric = np.array(list(map(is_isometric, candidates))) & is_unfolded
    if isometric.any():
        whole = isometric & (n_parts == n_parts[isometric].min())
        # Distortions this small are rounding, and must not decide.
        return first_near_minimum(np.where(whole, np.maximum(distortions, 1e-6), np.inf))
    # Distances between components are lost too, so more components pay more of the margin.
    lost = np.where(keeps_distances, 1 - 1 / n_parts, 1)
    best = first_near_minimum(TRUSTWORTHINESS_MARGIN * lost - scores, tolerance=1e-9)
    lost = np.where(distortions > MEANINGLESS_DISTORTION, 1, lost)
    finalists = [best, *np.flatnonzero(keeps_distances == 0)]
    return int(max(finalists, key=lambda index: _fidelity(candidates[index]) - lost[index]))


def _fidelity(candidate: Candidate) -> float:
    """Return its trustworthiness and recall as one score, in which lost distances are worth 1."""
    recall = (candidate.recall + candidate.group_recall) / 2
    return (candidate.trustworthiness - 1) / TRUSTWORTHINESS_MARGIN + (recall - 1) / RECALL_MARGIN


def _best(candidates: Sequence[Candidate]) -> Candidate:
    return candidates[choose(candidates)]


def _sample_resolves(candidates: Sequence[Candidate]) -> bool:
    """Return whether the sample's landmarks unroll the sheet, and under half as many do too."""
    candidates = [one for one in candidates if not one.finer_than_sample]
    finest = max((one.n_landmarks for one in candidates), default=0)
    coarser = [one for one in candidates if one.n_landmarks < finest / 2]
    return any(map(is_isometric, coarser)) and is_isometric(_best(candidates))


def _is_flawless(candidates: Sequence[Candidate]) -> bool:
    """Return whether no other landmarks or patches could do visibly better."""
    best = _best(candidates)
    return (
        best.n_connected == 1
        and not best.n_outliers
        and best.distortion < FLAWLESS_DISTORTION
        and best.trustworthiness > 1 - FLAWLESS_DISTORTION / 4
        and _sample_resolves(candidates)
    )


def _is_resolved(candidates: Sequence[Candidate]) -> bool:
    """Return whether finer landmarks would show no more of the sheet."""
    return _sample_resolves(candidates) or any(
        unrolls_long_sheet(one) and one.distortion < SETTLED_DISTORTION for one in candidates
    )


def _has_isometric(candidates: Sequence[Candidate]) -> bool:
    return is_isometric(_best(candidates))


# By the name that a plan gives it, whether the candidates so far make a round needless.
STOPPING_RULES: dict[str, Callable[[Sequence[Candidate]], bool]] = {
    "flawless": _is_flawless,
    "resolved": _is_resolved,
    "isometric": _has_isometric,
}
