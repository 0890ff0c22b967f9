"""What a fitted predictor says beside its predictions: bounds, intervals, importances, trust."""

from dataclasses import replace

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.bounds import Bounds, Extent, fit_bounds, loose_bounds
from dmelm.kernels.prediction.calibration import Link, fit_link
from dmelm.kernels.prediction.density import fit_density
from dmelm.kernels.prediction.importance import importances
from dmelm.kernels.prediction.intervals import fit_intervals
from dmelm.kernels.prediction.targets import Labels, Values
from dmelm.kernels.randomness import generator
from dmelm.model.prediction import Predictor

# Enough rows to place a 99% quantile, and few enough to cost little beside the fit.
EVIDENCE_ROWS = 4096


def bounds_of(
    predictor: Predictor, sample: Examples, rows: Extent, targets: Extent, is_tight: bool
) -> Bounds:
    """Return the predictor's bounds, from the extents of all its training rows and targets."""
    if not is_tight:
        return loose_bounds(rows)
    coded = None
    if isinstance(values := predictor.targets, Values):
        coded = Extent(values.encode(targets.low), values.encode(targets.high))
    return fit_bounds(rows, coded, predictor.scores, sample.rows[_shuffled(sample)])


def with_evidence(
    predictor: Predictor,
    sample: Examples,
    validation: Examples,
    scores: Array,
    optimism: Array | float = 1.0,
    ramp_variances: Array | None = None,
) -> Predictor:
    """Return the predictor with its noise, importances, density and any intervals.

    `scores` are out of sample for `validation`. `optimism` scales their errors to those of the
    predictor, which has seen more rows.
    """
    residuals, rows = optimism * (validation.targets - scores), sample.rows[_shuffled(sample)]
    machine = predictor.machines[0]
    predictor = replace(
        predictor,
        noise=np.sqrt(np.average(residuals**2, 0, validation.weights)),
        importances=importances(
            predictor.scores, machine.design.stack, machine.readout, rows, ramp_variances
        ),
        density=fit_density(rows, machine.design.stack.scaling),
    )
    if isinstance(predictor.targets, Labels):
        return predictor
    order = _shuffled(validation)
    rows, weights = validation.rows[order], validation.weights[order]
    outputs = zip(scores[order].T, residuals[order].T, strict=True)
    return replace(
        predictor, intervals=tuple(fit_intervals(rows, *output, weights) for output in outputs)
    )


def fit_links(labels: Labels, scores: Array, validation: Examples) -> tuple[Link, ...]:
    """Return a link for each output, from its scores for the `validation` rows."""
    outputs = zip(labels.split(scores), labels.split(validation.targets), strict=True)
    return tuple(fit_link(columns, truth, validation.weights) for columns, truth in outputs)


def without_drift(scores: Array, validation: Examples) -> Array:
    """Return the scores moved to the level of the held-out rows, to fit links in a time split.

    Otherwise a last period in which a class happens to be rare would make every link too sharp.
    """
    return np.asarray(scores + np.average(validation.targets - scores, 0, validation.weights))


def _shuffled(examples: Examples) -> Array:
    """Return the positions of up to `EVIDENCE_ROWS` rows, in random order."""
    return generator(0, "evidence").permutation(len(examples))[:EVIDENCE_ROWS]
