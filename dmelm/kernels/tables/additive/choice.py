"""Chooses the link and the loss of a numeric target."""

from typing import Any

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.randomness import generator
from dmelm.kernels.tables.additive.joining import left_out_pulls
from dmelm.kernels.tables.additive.main_effects import fit_main_effects
from dmelm.kernels.tables.additive.units import Term
from dmelm.kernels.tables.losses import LogLink, Loss, Squared

LOSSES = ("auto", "squared", "poisson", "tweedie")
POISSON, TWEEDIE, GAMMA = LogLink(1.0), LogLink(1.5), LogLink(2.0)

# Where the target's deviation is a smaller share of its mean, the logarithm is nearly linear.
MIN_VARIATION = 0.2
# Candidates are fitted to at most this many rows. Fewer than the least cannot tell them apart.
MAX_ROWS, MIN_ROWS = 4096, 50
# Effects in the target's own units are easier to read, so a log link must gain this much.
MIN_GAIN = 0.02


def choose_loss(
    name: str,
    terms: list[Term],
    matrix: Any,
    targets: Array,
    weights: Array,
    all_targets: Array,
    seed: int,
) -> tuple[Loss, bool]:
    """Return the loss that `name` asks for, and whether to cut off freak residuals."""
    least = float(all_targets.min())
    if least < 0 and name in ("poisson", "tweedie"):
        raise InputError(
            f'loss="{name}" needs a target of at least 0, but it holds {least:g}; use "squared"'
        )
    if name in ("poisson", "tweedie"):
        return (POISSON if name == "poisson" else TWEEDIE), False
    squared = Squared(
        None if least < 0 else float(np.exp2(np.floor(np.log2(least or 1))) * (least > 0))
    )
    mean = np.average(targets[:, 0], weights=weights)
    if name == "squared" or least < 0 or targets.std() <= MIN_VARIATION * mean:
        return squared, name == "auto"
    is_count = _is_whole(targets[:, 0]) or _is_whole(targets[:, 0] * weights)
    if np.mean(targets == 0) > 0.5:
        return (POISSON if is_count else TWEEDIE), False
    if len(targets) < MIN_ROWS:
        return squared, True
    some = np.sort(generator(seed, "loss").permutation(len(targets))[:MAX_ROWS])
    candidates: list[tuple[Loss, bool]] = [(squared, True), (POISSON, False)]
    if least > 0:
        candidates.append((GAMMA, True))
    elif not is_count:
        candidates.append((TWEEDIE, False))
    errors = np.array(
        [
            _error(*each, terms, matrix[some], targets[some], weights[some], seed)
            for each in candidates
        ]
    )
    errors[0] -= MIN_GAIN
    return candidates[int(errors.argmin())]


def _is_whole(values: Array) -> bool:
    return bool(np.allclose(values, np.round(values), rtol=0, atol=1e-3) and values.max() > 0.5)


def _error(
    loss: Loss,
    is_robust: bool,
    terms: list[Term],
    matrix: Any,
    targets: Array,
    weights: Array,
    seed: int,
) -> float:
    """Return the mean logarithm of two leave-one-out errors: squared, and Tweedie's deviance."""
    fitter = fit_main_effects(loss, terms, matrix, targets, weights, is_robust, seed)
    fitter.solve(1, 8)
    solution, scores = fitter.settled(), fitter.scores()
    gradient, curvature = solution.derivatives(scores, targets, weights)
    variances = matrix @ solution.uncertainties
    means = loss.mean(scores - variances * left_out_pulls(gradient, variances * curvature))
    means = np.maximum(means, 0.01 * np.median(targets[targets > 0]))
    errors = [(targets - means)[:, 0] ** 2, TWEEDIE.deviance(np.log(means), targets)]
    return float(np.mean(np.log(np.maximum(np.array(errors) @ weights, 1e-300))))
