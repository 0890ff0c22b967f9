"""From features and targets to a readout, with its ridge chosen out of sample."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Generic, TypeVar

import numpy as np

from dmelm.kernels.arrays import Array, first_near_minimum, spans, squared_norms, tiles
from dmelm.kernels.dual import DualPath
from dmelm.kernels.examples import Examples
from dmelm.kernels.gradients import Gradient
from dmelm.kernels.layers import FeatureMap, hidden
from dmelm.kernels.moments import Moments, accumulate
from dmelm.kernels.readout import Readout, RidgePath, ridge_grid, solve_readout
from dmelm.kernels.sparing import spared_readout, spared_variances
from dmelm.kernels.tsqr import TSQR, tsqr

# The ridge where no rows are left to validate it, as a share of the largest that is tried.
FALLBACK_RIDGE = 1e-4
# With many targets, the ridges are judged a few at a time, in arrays of about this size.
MAX_PATH_VALUES = 2**22


@dataclass(frozen=True)
class ReadoutSpec:
    """The readout's settings. An `alpha` of None is tuned.

    `spared` is the start and the stop of any features that `kernels.sparing` applies to.
    """

    alpha: float | None
    center: bool
    dtype: str
    spared: tuple[int, int] | None = None


@dataclass(frozen=True)
class Solution:
    """A readout of all the rows, and the evidence for its ridge.

    `errors` is the out-of-sample mean squared error at each of `alphas`, summed over targets;
    both may be empty where the ridge was given.
    `predictions` are out of sample, for the validation rows: the fold's, or all if there is none.
    `trial` is the readout without the fold, if there is one.
    `residual` is the share by which the exact solution's squared error is lower, if this is not it.
    `spared_variances` is the variance that each spared feature adds, over all rows.
    """

    readout: Readout
    alpha: float
    alphas: Array
    errors: Array
    predictions: Array
    trial: Readout | None = None
    residual: float | None = None
    spared_variances: Array | None = None


Part = TypeVar("Part", Moments, TSQR, Gradient)


@dataclass(frozen=True)
class SufficientStatistics(Generic[Part]):
    """Sufficient statistics for a readout, of the kept rows and of the held-out fold."""

    kept: Part
    fold: Part

    def __add__(self, other: "SufficientStatistics[Part]") -> "SufficientStatistics[Part]":
        return SufficientStatistics(self.kept + other.kept, self.fold + other.fold)


AnyStatistics = SufficientStatistics[Any]


def validation_part(examples: Examples) -> Examples:
    """Return the held-out rows, or all rows under leave-one-out."""
    return examples[examples.is_validation] if examples.has_fold else examples


def sufficient_statistics(
    features: FeatureMap, examples: Examples, spec: ReadoutSpec
) -> AnyStatistics:
    """Return the statistics of these rows: moments, or QR factors if there is no ridge."""

    def summarise(part: Examples) -> Any:
        if spec.alpha == 0:
            return tsqr(features, part.rows, part.targets, part.weights, spec.dtype)
        weights = None if (part.weights == 1).all() else part.weights
        return accumulate(features, part.rows, part.targets, weights, spec.dtype)

    return SufficientStatistics(
        summarise(examples[~examples.is_validation]), summarise(examples[examples.is_validation])
    )


def solve_examples(
    features: FeatureMap,
    examples: Examples,
    spec: ReadoutSpec,
    penalty: Array | None = None,
    first_scored: int = 0,
) -> Solution:
    """Fit rows in memory, and tune the ridge on their fold or else by exact leave-one-out.

    `penalty` is added to the Gram matrix. Leave-one-out scores only rows from `first_scored` on.
    """
    if spec.alpha != 0 and len(examples) <= features.width and penalty is None:
        return _solve_dual(features, examples, spec)
    if spec.alpha == 0 or examples.has_fold:
        total = sufficient_statistics(features, examples, spec)
        return solve_statistics(features, total, validation_part(examples).rows, spec, penalty)
    moments = accumulate(features, examples.rows, examples.targets, examples.weights, spec.dtype)
    path = RidgePath.solve(moments if spec.center else moments.uncentred(), penalty)
    examples = examples[first_scored:]

    def residuals_at(alphas: Array) -> Array:
        residuals = np.empty((len(examples), len(alphas), examples.targets.shape[1]))
        for span in tiles(len(examples), features.width, min_rows=1024):
            part = examples[span]
            values = hidden(features, part.rows, spec.dtype)
            residuals[span] = path.leave_one_out(
                values, part.targets, alphas, part.weights, spec.center
            )
        return residuals

    return _best_ridge(path, residuals_at, examples, spec)


def solve_statistics(
    features: FeatureMap,
    total: AnyStatistics,
    validation_rows: Array,
    spec: ReadoutSpec,
    penalty: Array | None = None,
    path: RidgePath | None = None,
) -> Solution:
    """Return the readout of all rows, with its ridge tuned on the held-out fold of `total`.

    `path` is that of the kept rows, if it is known.
    """
    kept, fold = total.kept, total.fold
    if isinstance(kept, TSQR):
        trial = (kept if len(kept.factor) else fold).readout(spec.center)
        predictions = trial.predict(features, validation_rows, spec.dtype)
        readout = (kept + fold).readout(spec.center)
        return Solution(readout, 0.0, np.empty(0), np.empty(0), predictions, trial)
    if not spec.center:
        kept, fold = kept.uncentred(), fold.uncentred()
    if kept.weight == 0:
        kept, fold = fold, kept
    alpha, alphas, errors = spec.alpha, np.empty(0), np.empty(0)
    if alpha is None:
        path = path or RidgePath.solve(kept, penalty)
        alpha, alphas, errors = tuned_ridge(path, fold, spec)
    both, variances = kept + fold, None
    if spec.spared:
        spared = slice(*spec.spared)
        trial, readout = (spared_readout(rows, alpha, spared) for rows in (kept, both))
        variances = spared_variances(both, readout, spared)
    elif path is not None and spec.alpha is None:
        trial, readout = path.readout(alpha), solve_readout(both, alpha, penalty)
    else:
        trial, readout = solve_readout(kept, alpha), solve_readout(both, alpha)
    predictions = trial.predict(features, validation_rows, spec.dtype)
    return Solution(readout, alpha, alphas, errors, predictions, trial, spared_variances=variances)


def tuned_ridge(path: RidgePath, fold: Moments, spec: ReadoutSpec) -> tuple[float, Array, Array]:
    """Return the best ridge for the fold, those that were tried, and their errors."""
    alphas = path.alphas(spec.dtype)
    errors = np.full(len(alphas), np.inf)
    if fold.weight:
        for span in _few_at_once(alphas, path.rotated_targets.size):
            errors[span] = path.held_out_errors(fold, alphas[span])
    return alphas[_pick(alphas, errors, spec)], alphas, errors


def _solve_dual(features: FeatureMap, examples: Examples, spec: ReadoutSpec) -> Solution:
    def path_of(part: Examples) -> DualPath:
        values = hidden(features, part.rows, spec.dtype)
        return DualPath.solve(values, part.targets, part.weights, spec.center)

    path, fold = path_of(examples), validation_part(examples)
    if not examples.has_fold:
        return _best_ridge(path, path.leave_one_out, fold, spec)
    values, kept = (
        hidden(features, fold.rows, spec.dtype),
        path_of(examples[~examples.is_validation]),
    )
    solution = _best_ridge(
        path, lambda alphas: fold.targets[:, None] - kept.predictions(values, alphas), fold, spec
    )
    return replace(solution, trial=kept.readout(solution.alpha))


def _few_at_once(alphas: Array, values_each: int) -> Iterator[slice]:
    return spans(len(alphas), max(MAX_PATH_VALUES // values_each, 1))


def _best_ridge(
    path: RidgePath | DualPath,
    residuals_at: Callable[[Array], Array],
    scored: Examples,
    spec: ReadoutSpec,
) -> Solution:
    alphas = ridge_grid(path.eigenvalues, spec.dtype)
    alphas = alphas if spec.alpha is None else np.unique(np.r_[alphas, spec.alpha])[::-1]
    errors = np.empty(len(alphas))
    for span in _few_at_once(alphas, scored.targets.size):
        residuals = residuals_at(alphas[span])
        errors[span] = np.average(squared_norms(residuals), 0, scored.weights)
    best = _pick(alphas, errors, spec)
    left = residuals[:, best] if span.start == 0 else residuals_at(alphas[[best]])[:, 0]
    # A row that only its own target could predict gets the mean.
    mean = np.average(scored.targets, 0, scored.weights)
    predictions = np.where(np.isinf(left), mean, scored.targets - left)
    return Solution(path.readout(alphas[best]), alphas[best], alphas, errors, predictions)


def _pick(alphas: Array, errors: Array, spec: ReadoutSpec) -> int:
    if spec.alpha is not None:
        return int(np.argmax(alphas == spec.alpha))
    if not np.isfinite(errors).any():
        return int(np.argmax(alphas <= FALLBACK_RIDGE * alphas[0]))
    return first_near_minimum(errors)
