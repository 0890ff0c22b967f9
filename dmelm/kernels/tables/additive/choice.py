"""Chooses the link and the loss of a numeric target."""

import numpy as np

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.randomness import generator
from dmelm.kernels.tables.additive.evidence import AdditiveProblem, fit_main_effects
from dmelm.kernels.tables.additive.joining import left_out_pulls
from dmelm.kernels.tables.additive.matrix import UnitMatrix
from dmelm.kernels.tables.additive.solution import freak_limit
from dmelm.kernels.tables.additive.units import Term
from dmelm.kernels.tables.losses import LogLink, Loss, Squared

LOSSES = ("auto", "squared", "poisson", "tweedie")
POISSON, TWEEDIE, GAMMA = LogLink(1.0), LogLink(1.5), LogLink(2.0)

# Where the target's deviation is a smaller share of its mean, the logarithm is nearly linear.
MIN_VARIATION = 0.2
# A target with this share of zeros is a count or an amount that is often nil. With most of its
# rows at zero, errors are too noisy to compare links by.
SOME_ZEROS, MOSTLY_ZEROS = 0.01, 0.5
# Candidates are fitted to at most this many rows. Fewer than the least cannot tell them apart.
MAX_ROWS, MIN_ROWS = 4096, 50
# The loss that suits the kind of target is kept, unless another has this much less error.
MIN_GAIN = 0.02


def choose_loss(
    name: str, least: float, terms: list[Term], rows: Array, problem: AdditiveProblem, seed: int
) -> Loss:
    """Return the loss that `name` asks for, of a target whose lowest value is `least`."""
    if name in ("poisson", "tweedie"):
        if least < 0:
            raise InputError(
                f'loss="{name}" needs a target of at least 0, but this one has negative values; '
                'use "squared" or "auto"'
            )
        return POISSON if name == "poisson" else TWEEDIE
    if name == "squared" or least < 0:
        return _squared(least)
    candidates = _candidates(least, problem.targets[:, 0], problem.weights)
    if len(candidates) == 1 or len(problem.targets) < MIN_ROWS:
        return candidates[0]
    some = np.sort(generator(seed, "loss").permutation(len(problem.targets))[:MAX_ROWS])
    matrix, threads = UnitMatrix(terms, rows[some]), problem.matrix.threads
    trial = AdditiveProblem(matrix, problem.targets[some], problem.weights[some])
    errors = np.array(threads.map(lambda loss: _error(loss, terms, trial, seed), candidates))
    errors[0] -= MIN_GAIN
    return candidates[int(errors.argmin())]


def resists_freaks(loss: Loss) -> bool:
    """Return whether "auto" cuts off this loss's largest residuals.

    Under the other losses, rare large values are what the target is about.
    """
    return isinstance(loss, Squared) or loss == GAMMA


def _squared(least: float) -> Squared:
    if least <= 0:
        return Squared(0.0 if least == 0 else None)
    # A power of two, so that the model does not hold the lowest target itself.
    return Squared(float(np.exp2(np.floor(np.log2(least)))))


def _candidates(least: float, targets: Array, weights: Array) -> list[Loss]:
    """Return the losses that may suit a target of at least 0, with the likeliest first."""
    squared, zeros = _squared(least), np.mean(targets == 0)
    if targets.std() <= MIN_VARIATION * targets.mean():
        return [squared]
    if zeros < SOME_ZEROS:
        return [squared, POISSON, GAMMA] if least > 0 else [squared, POISSON]
    # A rate is a count once it is multiplied by its exposure.
    usual = POISSON if _is_count(targets) or _is_count(targets * weights) else TWEEDIE
    if zeros > MOSTLY_ZEROS:
        return [usual]
    is_skewed = np.mean((targets - targets.mean()) ** 3) > 0.2 * targets.std() ** 3
    return [usual, squared] if is_skewed else [squared, usual]


def _is_count(values: Array) -> bool:
    """Return whether the values are whole multiples of one step, as scaled counts are."""
    multiples = values[values > 0] / values[values > 0].min()
    return bool(np.mean(np.abs(multiples - np.round(multiples)) < 0.05) > 0.95)


def _error(loss: Loss, terms: list[Term], problem: AdditiveProblem, seed: int) -> float:
    """Return the mean logarithm of two leave-one-out errors of a fit without pairs.

    Users mostly judge by the squared error, so it counts most. Tweedie's deviance sees the small
    values too.
    """
    fitter, _ = fit_main_effects(loss, terms, problem, resists_freaks(loss), seed)
    solution, scores, targets = fitter.solve(1), fitter.scores(), problem.targets
    variances = problem.matrix.times(solution.uncertainties)
    pulls = left_out_pulls(*solution.derivatives(scores, targets, problem.weights), variances)
    means = np.maximum(loss.mean(scores - variances * pulls), 0.01 * np.median(targets))
    errors = [(targets - means)[:, 0] ** 2, TWEEDIE.deviance(TWEEDIE.link(means), targets)]
    totals = [problem.weights @ np.minimum(each, freak_limit(each)) for each in errors]
    return float(np.average(np.log(np.maximum(totals, 1e-300)), weights=[3, 1]))
