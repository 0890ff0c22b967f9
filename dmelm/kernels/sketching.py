"""A readout below the cost of the Gram product, by an iterative Hessian sketch.

The Gram matrix of a sample, the sketch, stands in for that of all rows. A pass gives the exact
gradient at a guess, and one Newton step follows (Pilanci and Wainwright, 2016). The same pass
applies the true Gram matrix to a few random probes, which measures the residual after that step.
The probes also estimate each row's leverage. Where a uniform sample misses rows that matter, the
pass draws a new sketch by that (Cohen and others, 2015).
"""

from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.arrays import Array, squared_norms
from dmelm.kernels.examples import Examples
from dmelm.kernels.gradients import Gradient, gradient_at
from dmelm.kernels.layers import FeatureMap
from dmelm.kernels.moments import Moments
from dmelm.kernels.randomness import generator
from dmelm.kernels.readout import RIDGE_FLOOR, Readout, RidgePath
from dmelm.kernels.ridge import (
    ReadoutSpec,
    Solution,
    SufficientStatistics,
    solve_statistics,
    sufficient_statistics,
    tuned_ridge,
)

# Enough random probes to estimate the residual within a small factor.
N_PROBES = 8
# Probes are whitened under a smaller ridge than the guess has, since the step may choose one.
RIDGE_MARGIN = 10
# Chance alone makes the held-out rows' leverage and error up to this many times the kept rows'.
MAX_RATIOS = np.array([1.1, 1.15])
# The part of a sketch that is uniform, since so few probes can underrate a row.
UNIFORM_PART = 0.25


@dataclass(frozen=True)
class Guess:
    """A readout whose last `N_PROBES` outputs are probes, whitened under `ridge`.

    `rank` is the effective one under that ridge, to which the rows' leverages add up.
    """

    readout: Readout
    ridge: float
    rank: float

    @property
    def coefficients(self) -> Array:
        return self.readout.coefficients[:, :-N_PROBES]

    @property
    def probes(self) -> Array:
        return self.readout.coefficients[:, -N_PROBES:]


@dataclass(frozen=True)
class Preconditioner:
    """A sketch of a `share` of the rows' weight, the ridge path of its kept rows, and a guess.

    It `has_gaps` if its held-out rows fit it much worse than its kept rows do, which shows that
    it misses rows that matter.
    """

    sketch: SufficientStatistics[Moments]
    share: float
    path: RidgePath
    guess: Guess
    has_gaps: bool = False


@dataclass(frozen=True)
class Sums:
    """What a pass at a guess gives: the gradient, and perhaps a sketch drawn by leverage."""

    gradient: SufficientStatistics[Gradient]
    sketch: SufficientStatistics[Moments] | None

    def __add__(self, other: "Sums") -> "Sums":
        sketch = self.sketch + other.sketch if self.sketch and other.sketch else None
        return Sums(self.gradient + other.gradient, sketch)


@dataclass(frozen=True)
class NewtonStep:
    """A Newton step's solution, the statistics that it solves exactly, and the start of another.

    `gain` is the share of the squared error that the step removed.
    """

    solution: Solution
    total: SufficientStatistics[Moments]
    gain: float
    following: Preconditioner


def precondition(
    sketch: SufficientStatistics[Moments], share: float, spec: ReadoutSpec
) -> Preconditioner:
    """Return the first guess, from a sketch of this `share` of the rows."""
    kept, fold = (part if spec.center else part.uncentred() for part in (sketch.kept, sketch.fold))
    path = RidgePath.solve(kept)
    alpha = spec.alpha or tuned_ridge(path, fold, spec)[0]
    # A given ridge is meant for all rows. A tuned one changes little with their number.
    ridge = alpha * share if spec.alpha else alpha
    start = _starting_at(path.readout(ridge), alpha, sketch, share, path)
    probes, width = start.guess.probes, kept.n_hidden
    fitted, fresh = (
        np.r_[
            np.sum(probes * (part.cross[:width, :width] @ probes)) / part.weight,
            path.held_out_errors(part, np.array([ridge])),
        ]
        for part in (kept, fold)
    )
    return replace(start, has_gaps=bool((fresh > MAX_RATIOS * fitted).any()))


def _starting_at(
    readout: Readout,
    alpha: float,
    sketch: SufficientStatistics[Moments],
    share: float,
    path: RidgePath,
) -> Preconditioner:
    ridge, vectors = alpha / RIDGE_MARGIN, path.eigenvectors
    values = path.eigenvalues * (1 + sketch.fold.weight / sketch.kept.weight) / share
    noise = vectors.T @ generator(0, "probes").standard_normal((len(vectors), N_PROBES))
    probes = vectors @ (noise / np.sqrt(values + ridge)[:, None])
    # Outputs about zero keep the centring from cancelling the tiles' few digits.
    probing = Readout(probes, -sketch.kept.mean[: len(probes)] @ probes)
    rank = max(float(np.sum(values / (values + ridge))), 1)
    return Preconditioner(sketch, share, path, Guess(readout.beside(probing), ridge, rank))


@dataclass(frozen=True)
class Draw:
    """Asks for a sketch of about `size` rows of `n_rows`. `keys` are uniform, one for each row."""

    keys: Array
    size: float
    n_rows: int


def sums_at(
    features: FeatureMap, examples: Examples, guess: Guess, spec: ReadoutSpec, draw: Draw | None
) -> Sums:
    """Return these rows' gradient at `guess`, and their part of any sketch that is drawn."""
    gradients, leverages = [], np.empty(len(examples))
    for part in (~examples.is_validation, examples.is_validation):
        gradient, probed = gradient_at(features, examples[part], guess.readout, spec.dtype)
        leverages[part] = examples.weights[part] * squared_norms(probed) / N_PROBES
        gradients.append(gradient)
    if draw is None:
        return Sums(SufficientStatistics(*gradients), None)
    chances = np.minimum(draw.size * (leverages / guess.rank + UNIFORM_PART / draw.n_rows), 1)
    drawn = replace(examples, weights=examples.weights / chances)[draw.keys < chances]
    return Sums(SufficientStatistics(*gradients), sufficient_statistics(features, drawn, spec))


def newton_step(
    features: FeatureMap,
    given: Preconditioner,
    sums: Sums,
    validation_rows: Array,
    spec: ReadoutSpec,
) -> NewtonStep:
    """Return the step from the guess. Its ridge is tuned on the fold, as in an exact solve."""
    guess, gradient, sketch = given.guess, sums.gradient, sums.sketch or given.sketch
    total = SufficientStatistics(
        _moments(sketch.kept, gradient.kept, guess), _moments(sketch.fold, gradient.fold, guess)
    )
    if spec.center and sums.sketch is None:
        path = given.path.rescaled(total.kept)
    else:
        path = RidgePath.solve(total.kept if spec.center else total.kept.uncentred())
    solution = solve_statistics(features, total, validation_rows, spec, path=path)
    step = solution.readout.coefficients - guess.coefficients
    n_hidden, n_targets = step.shape
    mismatch, before, gain, variance = np.zeros((N_PROBES, n_targets)), *np.zeros((3, n_targets))
    for moments, part in ((total.kept, gradient.kept), (total.fold, gradient.fold)):
        with_hidden, with_itself = part.centred()
        slopes, probed = np.hsplit(with_hidden, [n_targets])
        pushed = moments.cross[:n_hidden, :n_hidden] @ step
        # The probes' view of (sketched Gram - true Gram) @ step, which is the step's residual.
        mismatch += guess.probes.T @ pushed - probed.T @ step
        before += with_itself.diagonal()[:n_targets]
        gain += np.sum(step * (2 * slopes - pushed), axis=0)
        variance += moments.cross.diagonal()[n_hidden:]
    errors = np.maximum(before - gain, RIDGE_FLOOR[spec.dtype] * np.abs(variance) + 1e-300)
    residual = np.mean(mismatch**2 / errors) * max(guess.ridge / solution.alpha, 1)
    assert solution.trial is not None
    # Steps start from the trial, so that the fold's targets stay out of it.
    following = _starting_at(solution.trial, solution.alpha, total, 1.0, path)
    solution = replace(solution, residual=float(residual))
    return NewtonStep(solution, total, float(np.mean(np.abs(gain) / errors)), following)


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
