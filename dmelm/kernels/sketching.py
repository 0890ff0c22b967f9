"""A readout below the cost of the Gram product, by an iterative Hessian sketch.

The Gram matrix of a sample, the sketch, stands in for that of all rows. A pass gives the exact
gradient at a guess, and one Newton step follows (Pilanci and Wainwright, 2016). The same pass
applies the true Gram matrix to a few random vectors, which measures the residual after that step.
"""

from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples
from dmelm.kernels.gradients import Gradient, gradient_at
from dmelm.kernels.layers import Features
from dmelm.kernels.moments import Moments
from dmelm.kernels.randomness import generator
from dmelm.kernels.readout import RIDGE_FLOOR, Readout, RidgePath
from dmelm.kernels.ridge import ReadoutSpec, Solution, Tally, solve_tally, tuned_ridge

N_PROBES = 8
# Probes are whitened under a smaller ridge than the guess has, since the step may choose one.
RIDGE_MARGIN = 30


@dataclass(frozen=True)
class Guess:
    """A readout whose last `N_PROBES` outputs are probes, and the ridge that whitened those."""

    readout: Readout
    ridge: float

    @property
    def coefficients(self) -> Array:
        return self.readout.coefficients[:, :-N_PROBES]


@dataclass(frozen=True)
class Preconditioner:
    """The tally of a `share` of the rows, the path of its kept rows, and the first guess."""

    sketch: Tally[Moments]
    share: float
    path: RidgePath
    guess: Guess


@dataclass(frozen=True)
class Step:
    """A Newton step's solution, the tally that it solves exactly, and the guess for another.

    `gain` is the share of the squared error that the step removed.
    """

    solution: Solution
    total: Tally[Moments]
    gain: float
    guess: Guess


def precondition(sketch: Tally[Moments], share: float, spec: ReadoutSpec) -> Preconditioner:
    kept, fold = (own if spec.center else own.uncentred() for own in (sketch.kept, sketch.fold))
    path = RidgePath.solve(kept)
    alpha = spec.alpha or tuned_ridge(path, fold, spec)[0]
    # A given ridge is meant for all rows. A tuned one changes little with their number.
    readout = path.readout(alpha * share if spec.alpha else alpha)
    return Preconditioner(sketch, share, path, _guess(readout, alpha, sketch, share, path))


def _guess(
    readout: Readout, alpha: float, sketch: Tally[Moments], share: float, path: RidgePath
) -> Guess:
    ridge, vectors = alpha / RIDGE_MARGIN, path.eigenvectors
    growth = (1 + sketch.fold.weight / sketch.kept.weight) / share
    noise = vectors.T @ generator(0, "probes").standard_normal((len(vectors), N_PROBES))
    probes = vectors @ (noise / np.sqrt(growth * path.eigenvalues + ridge)[:, None])
    # Outputs about zero keep the centring from cancelling the tiles' few digits.
    return Guess(readout.beside(Readout(probes, -sketch.kept.mean[: len(probes)] @ probes)), ridge)


def gradients(features: Features, examples: Examples, guess: Guess, dtype: str) -> Tally[Gradient]:
    parts = (examples[~examples.aside], examples[examples.aside])
    return Tally(*(gradient_at(features, part, guess.readout, dtype) for part in parts))


def newton_step(
    features: Features,
    given: Preconditioner,
    guess: Guess,
    sums: Tally[Gradient],
    validation_rows: Array,
    spec: ReadoutSpec,
) -> Step:
    """Return the step from `guess`. Its ridge is tuned on the fold, as for an exact tally."""
    total = Tally(
        _moments(given.sketch.kept, sums.kept, guess), _moments(given.sketch.fold, sums.fold, guess)
    )
    # Without centring the Gram matrix is no multiple of the sketch's, and is decomposed anew.
    path = given.path.rescaled(total.kept) if spec.center else None
    solution = solve_tally(features, total, validation_rows, spec, path=path)
    step = solution.readout.coefficients - guess.coefficients
    n_hidden, n_targets = step.shape
    mismatch, before, gain, variance = np.zeros((N_PROBES, n_targets)), *np.zeros((3, n_targets))
    for moments, own in ((total.kept, sums.kept), (total.fold, sums.fold)):
        with_hidden, with_itself = own.centred()
        slopes, probed = np.hsplit(with_hidden, [n_targets])
        pushed = moments.cross[:n_hidden, :n_hidden] @ step
        # The probes' view of (sketched Gram - true Gram) @ step, which is the step's residual.
        mismatch += guess.readout.coefficients[:, n_targets:].T @ pushed - probed.T @ step
        before += with_itself.diagonal()[:n_targets]
        gain += np.sum(step * (2 * slopes - pushed), axis=0)
        variance += moments.cross.diagonal()[n_hidden:]
    errors = np.maximum(before - gain, RIDGE_FLOOR[spec.dtype] * np.abs(variance) + 1e-300)
    residual = np.mean(mismatch**2 / errors) * max(guess.ridge / solution.alpha, 1)
    assert solution.trial is not None
    # Steps start from the trial, so that the fold's targets stay out of it.
    following = _guess(solution.trial, solution.alpha, given.sketch, given.share, given.path)
    solution = replace(solution, residual=float(residual))
    return Step(solution, total, float(np.mean(np.abs(gain) / errors)), following)


def _moments(sketch: Moments, sums: Gradient, guess: Guess) -> Moments:
    """Return moments with the sketch's Gram matrix, and the true error and gradient at `guess`."""
    beta = guess.coefficients
    n_hidden, n_targets = beta.shape
    with_hidden, with_itself = sums.centred()
    slopes, cross = with_hidden[:, :n_targets], sketch.cross * (sums.weight / sketch.weight)
    products = cross[:n_hidden, :n_hidden] @ beta + slopes
    cross[:n_hidden, n_hidden:], cross[n_hidden:, :n_hidden] = products, products.T
    cross[n_hidden:, n_hidden:] = (
        beta.T @ products + slopes.T @ beta + with_itself[:n_targets, :n_targets]
    )
    hidden_mean = sums.with_hidden[0] / sums.weight
    left = sums.with_itself[0, 1 : 1 + n_targets] / sums.weight
    target_mean = hidden_mean @ beta + guess.readout.intercept[:n_targets] + left
    return Moments(n_hidden, sums.weight, np.r_[hidden_mean, target_mean], cross)
