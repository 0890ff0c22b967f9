"""Fitting a wide layer to rows in memory, with scores that have not seen their rows' targets."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse
from scipy.special import softmax

from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, squared_norms
from dmelm.kernels.prediction import wide_columns
from dmelm.kernels.prediction.targets import Coding, Labels, Values
from dmelm.kernels.prediction.wide_components import NO_COMPONENTS, useful_components
from dmelm.kernels.prediction.wide_layer import LearningState, UsedColumns, WideLayer
from dmelm.kernels.prediction.wide_solver import LinearProblem
from dmelm.kernels.sample import Sample

# Each fifth of the split keys is a fold, so the last is the one that a network holds out.
N_FOLDS = 5
# The search for the ridge starts at this share of the rows' variance, which for rows of length 1
# is a support vector machine's usual C = 1. Held-out errors are flat, so its steps are coarse.
FIRST_RIDGE, RIDGE_STEP, MAX_RIDGE_STEPS = 0.5, 4.0, 6
# A further step must lower the held-out loss by this share.
MIN_GAIN = 0.002
# A smaller gain in the Brier score changes hardly a label, and a small ridge is slow to solve.
MIN_BRIER_GAIN = 0.002
# The ridge is judged on as many folds as hold this many rows.
TUNING_ROWS = 1500
SHARPNESSES = np.geomspace(0.5, 64, 15)
# The intercept is all but free.
INTERCEPT_PRECISION = 1e-6


@dataclass(frozen=True)
class WideFit:
    """A layer, and the rows that it learnt from last, with features in place of their columns."""

    layer: WideLayer
    features: Sample | None


def fit_wide_layer(
    sample: Sample,
    earlier: WideLayer | None,
    coding: Coding,
    cross_fit: bool,
    is_new: bool,
    expects_more: bool,
) -> WideFit:
    """Return a layer that has learnt from the sample's sparse rows, after any `earlier` ones.

    Earlier rows count through a penalty on moving each coefficient. With `cross_fit`, each fold's
    features come from a layer that has learnt from the other folds alone. A layer that `is_new`
    feeds no network yet, and so may get components. If it `expects_more` batches, a small
    first one does not choose the ridge for them all.
    """
    rows = sparse.csr_array(sample.rows, dtype=np.float64)
    weights = coding.weigh(sample.targets, sample.weights)
    if not (used := weights > 0).any():
        if earlier is None:
            raise InputError("nearly every row has zero weight; drop the rows that have none")
        return WideFit(earlier, replace(sample, rows=earlier(rows)))
    targets = _signed(coding.targets, sample.targets)
    folds = np.minimum(sample.split_keys * N_FOLDS, N_FOLDS - 1).astype(np.intp)
    found = wide_columns.described_columns(rows[used])
    known = [] if earlier is None else [earlier.columns]
    columns = wide_columns.commonest_columns([*known, found], rows.shape[1], targets.shape[1])
    found = wide_columns.restricted(found, columns.places)
    if earlier is None:
        layer = _blank_layer(rows.shape[1], found, coding, np.average(targets, 0, weights))
    else:
        layer = earlier
    layer = _on_columns(layer, columns, found)

    # Only the columns that these rows hold can move.
    moving = np.searchsorted(columns.places, found.places)
    offsets = wide_columns.offsets_of(found)
    prior = layer.coefficients[moving].astype(np.float64)
    problem = LinearProblem(
        wide_columns.centred(rows[:, found.places], offsets),
        targets,
        isinstance(coding.targets, Labels),
        np.vstack([prior, layer.intercept + offsets @ prior]),
    )
    penalties, fits = layer.state.precisions[np.r_[moving, -1]], dict[int, Array]()
    if earlier is None:
        factor = float(weights[used].mean())
        if used.sum() >= TUNING_ROWS or not expects_more:
            factor, fits = _tuned_ridge(problem, coding.targets, weights, penalties, folds)
        penalties, state = (
            factor * penalties,
            replace(layer.state, ridge=factor * layer.state.ridge),
        )
        layer = replace(layer, state=state)
    features, start = None, next(iter(fits.values()), problem.prior)
    if cross_fit:
        scores, start = _cross_fitted(problem, weights, penalties, folds, fits)
        if is_new:
            scales, left = (
                wide_columns.column_scales(found, layer.state.unit),
                problem.misses(scores),
            )
            components = useful_components(rows[used], found, scales, left[used], folds[used])
            layer = replace(layer, components=components)
        features = replace(sample, rows=layer.beside_components(scores, rows))
    solved = problem.solve(weights, penalties, start)
    precisions = problem.precisions(solved, weights, penalties)
    return WideFit(_updated(layer, moving, solved, offsets, precisions), features)


def _signed(targets: Values | Labels, values: Array) -> Array:
    """Return what the scores aim at: scaled values, or -1 and 1 for labels. Two share a column."""
    coded = targets.encode(values)
    if isinstance(targets, Values):
        return coded
    outputs = (part[:, 1:] if part.shape[1] == 2 else part for part in targets.split(coded))
    return np.asarray(2 * np.hstack(list(outputs)) - 1)


def _blank_layer(n_columns: int, columns: UsedColumns, coding: Coding, means: Array) -> WideLayer:
    """Return a layer that gives all rows the mean targets."""
    unit = wide_columns.usual_size(columns)
    scales = wide_columns.column_scales(columns, unit)
    ridge = FIRST_RIDGE * float(np.sum(columns.variances / scales**2)) or unit**2
    return WideLayer(
        n_columns=n_columns,
        targets=coding.targets,
        columns=wide_columns.restricted(columns, np.empty(0)),
        coefficients=np.empty((0, len(means)), np.float32),
        intercept=means,
        components=NO_COMPONENTS,
        state=LearningState(np.array([INTERCEPT_PRECISION]), ridge, unit),
    )


def _on_columns(layer: WideLayer, columns: UsedColumns, found: UsedColumns) -> WideLayer:
    """Return the layer on other `columns`, of which the new ones are among those `found`."""
    state = layer.state
    coefficients = np.zeros((len(columns.places), len(layer.intercept)), np.float32)
    precisions = np.full(len(columns.places) + 1, state.precisions[-1])
    scales = wide_columns.column_scales(found, state.unit)
    precisions[np.searchsorted(columns.places, found.places)] = state.ridge * scales**2
    _, new, old = np.intersect1d(
        columns.places, layer.columns.places, assume_unique=True, return_indices=True
    )
    coefficients[new], precisions[new] = layer.coefficients[old], state.precisions[old]
    state = replace(state, precisions=precisions)
    return replace(layer, columns=columns, coefficients=coefficients, state=state)


def _tuned_ridge(
    problem: LinearProblem, coded: Values | Labels, weights: Array, penalties: Array, folds: Array
) -> tuple[float, dict[int, Array]]:
    """Return the best factor for the penalties, and with it the fits without each tuning fold."""
    n_judging = min(-(-TUNING_ROWS * N_FOLDS // int(np.count_nonzero(weights))), N_FOLDS)
    judging = np.unique(folds[weights > 0])[-n_judging:].tolist()
    judged = np.isin(folds, judging) & (weights > 0)

    def trial(factor: float, starts: dict[int, Array]) -> tuple[dict[int, Array], Array]:
        fits, scores = {}, np.empty(problem.targets.shape)
        for fold, start in starts.items():
            fits[fold] = problem.solve(weights * (folds != fold), factor * penalties, start)
            scores[folds == fold] = problem.rows[folds == fold] @ fits[fold]
        return fits, _losses(coded, scores[judged], problem.targets[judged], weights[judged])

    least_gain = MIN_BRIER_GAIN * weights[judged].sum() if isinstance(coded, Labels) else 0.0
    first = factor = float(weights[weights > 0].mean())
    best, least = trial(factor, dict.fromkeys(judging, problem.prior))
    for step in (1 / RIDGE_STEP, RIDGE_STEP):
        for _ in range(MAX_RIDGE_STEPS):
            fits, losses = trial(step * factor, best)
            gains = least - losses
            standard_error = gains.std() * np.sqrt(len(gains))
            if gains.sum() <= max(MIN_GAIN * least.sum(), standard_error, least_gain):
                break
            best, least, factor = fits, losses, step * factor
        if factor != first:
            break
    return factor, best


def _losses(coded: Values | Labels, scores: Array, targets: Array, weights: Array) -> Array:
    """Return each row's weighted squared error: for labels, that of the best of a few softmaxes.

    The hinge would count against a large ridge that it shrinks the scores, which changes no label.
    """
    if isinstance(coded, Values):
        return np.asarray(weights * squared_norms(targets - scores))
    counts = (len(output.labels) for output in coded.outputs)
    cuts = np.cumsum([1 if count == 2 else count for count in counts])[:-1]
    total = np.zeros(len(scores))
    for part, signs in zip(np.hsplit(scores, cuts), np.hsplit(targets, cuts), strict=True):
        if part.shape[1] == 1:
            part, signs = np.hstack([-part, part]), np.hstack([-signs, signs])
        misses = (softmax(factor * part, axis=1) - (signs > 0) for factor in SHARPNESSES)
        total += min((weights * squared_norms(miss) for miss in misses), key=np.sum)
    return total


def _cross_fitted(
    problem: LinearProblem, weights: Array, penalties: Array, folds: Array, known: dict[int, Array]
) -> tuple[Array, Array]:
    """Return each row's scores by the other folds' fit, and the mean of those fits.

    `known` has those fits that are made already.
    """
    scores, mean = np.empty(problem.targets.shape), np.zeros(problem.prior.shape)
    present = np.unique(folds).tolist()
    for fold in present:
        fitted = known.get(fold)
        if fitted is None:
            # A start from another fold's fit would carry some of this fold's targets along.
            fitted = problem.solve(weights * (folds != fold), penalties, problem.prior)
        scores[folds == fold] = problem.rows[folds == fold] @ fitted
        mean += fitted / len(present)
    return scores, mean


def _updated(
    layer: WideLayer, moving: Array, solved: Array, offsets: Array, precisions: Array
) -> WideLayer:
    """Return the layer with new values for the columns `moving` and for the intercept."""
    coefficients, all_precisions = layer.coefficients.copy(), layer.state.precisions.copy()
    coefficients[moving], all_precisions[np.r_[moving, -1]] = solved[:-1], precisions
    return replace(
        layer,
        coefficients=coefficients,
        intercept=solved[-1] - offsets @ coefficients[moving],
        state=replace(layer.state, precisions=all_precisions),
    )
