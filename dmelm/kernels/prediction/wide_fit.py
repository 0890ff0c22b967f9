"""Fitting a wide layer to rows in memory, with scores that have not seen their rows' targets."""

from dataclasses import dataclass, replace

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction import wide_columns
from dmelm.kernels.prediction.targets import Coding, Labels, Values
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
# The intercept is all but free.
INTERCEPT_PRECISION = 1e-6


@dataclass(frozen=True)
class WideFit:
    """A layer, and the rows that it learnt from last, with features in place of their columns."""

    layer: WideLayer
    features: Sample | None


def fit_wide_layer(
    sample: Sample, earlier: WideLayer | None, coding: Coding, cross_fit: bool
) -> WideFit:
    """Return a layer that has learnt from the sample's sparse rows, after any `earlier` ones.

    Earlier rows count through a penalty on moving each coefficient. With `cross_fit`, each fold's
    features come from a layer that has learnt from the other folds alone.
    """
    rows = sparse.csr_array(sample.rows, dtype=np.float64)
    weights = coding.weigh(sample.targets, sample.weights)
    if not weights.any():
        assert earlier is not None
        return WideFit(earlier, replace(sample, rows=earlier(rows)))
    targets = _signed(coding.targets, sample.targets)
    folds = np.minimum(sample.split_keys * N_FOLDS, N_FOLDS - 1).astype(np.intp)
    found = wide_columns.described_columns(rows[weights > 0])
    known = [] if earlier is None else [earlier.columns]
    columns = wide_columns.commonest_columns([*known, found], rows.shape[1], targets.shape[1])
    found = wide_columns.restricted(found, columns.places)
    if earlier is None:
        layer = _blank_layer(rows[weights > 0], found, coding, np.average(targets, 0, weights))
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
    penalties, last = layer.state.precisions[np.r_[moving, -1]].astype(np.float64), None
    if earlier is None:
        factor, last = _tuned_ridge(problem, weights, penalties, folds == N_FOLDS - 1)
        penalties, state = (
            factor * penalties,
            replace(layer.state, ridge=factor * layer.state.ridge),
        )
        layer = replace(layer, state=state)
    features, start = None, problem.prior if last is None else last
    if cross_fit:
        scores, start = _cross_fitted(problem, weights, penalties, folds, last)
        features = replace(sample, rows=layer.beside_components(scores, rows))
    solved = problem.solve(weights, penalties, start)
    precisions = penalties + problem.curvatures(weights * problem.active_shares(solved))
    return WideFit(_updated(layer, moving, solved, offsets, precisions), features)


def _signed(targets: Values | Labels, values: Array) -> Array:
    """Return what the scores aim at: scaled values, or -1 and 1 for labels. Two share a column."""
    coded = targets.encode(values)
    if isinstance(targets, Values):
        return coded
    outputs = (part[:, 1:] if part.shape[1] == 2 else part for part in targets.split(coded))
    return 2 * np.hstack(list(outputs)) - 1


def _blank_layer(
    rows: sparse.csr_array, columns: UsedColumns, coding: Coding, means: Array
) -> WideLayer:
    """Return a layer with its components, that gives all rows the mean targets."""
    unit = wide_columns.usual_size(columns)
    scales = wide_columns.column_scales(columns, unit)
    ridge = FIRST_RIDGE * float(np.sum(columns.variances / scales**2)) or unit**2
    return WideLayer(
        n_columns=rows.shape[1],
        targets=coding.targets,
        columns=wide_columns.restricted(columns, np.empty(0)),
        coefficients=np.empty((0, len(means)), np.float32),
        intercept=means,
        components=wide_columns.principal_components(rows, columns, scales),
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
    problem: LinearProblem, weights: Array, penalties: Array, is_held_out: Array
) -> tuple[float, Array]:
    """Return the best factor for the penalties, and the fit with it that leaves these rows out."""
    kept, held_out = weights * ~is_held_out, weights * is_held_out
    factor = float(weights[weights > 0].mean())
    best = problem.solve(kept, factor * penalties, problem.prior)
    least = problem.loss(best, held_out)
    for step in (1 / RIDGE_STEP, RIDGE_STEP):
        first = best
        for _ in range(MAX_RIDGE_STEPS):
            trial = problem.solve(kept, step * factor * penalties, best)
            if (loss := problem.loss(trial, held_out)) >= (1 - MIN_GAIN) * least:
                break
            best, least, factor = trial, loss, step * factor
        if best is not first:
            break
    return factor, best


def _cross_fitted(
    problem: LinearProblem, weights: Array, penalties: Array, folds: Array, last: Array | None
) -> tuple[Array, Array]:
    """Return each row's scores by the other folds' fit, and the mean of those fits.

    `last` is the fit without the last fold, if it is known.
    """
    scores, mean = np.empty(problem.targets.shape), np.zeros(problem.prior.shape)
    present = np.unique(folds)
    for fold in present:
        if fold == N_FOLDS - 1 and last is not None:
            fitted = last
        else:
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
