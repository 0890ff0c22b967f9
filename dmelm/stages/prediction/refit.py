"""A predictor solved again on other rows in memory, with the settings that were tuned for it."""

from dataclasses import replace

import numpy as np
from scipy.linalg import cho_solve

from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples
from dmelm.kernels.layers import hidden
from dmelm.kernels.moments import accumulate
from dmelm.kernels.prediction.bounds import MARGIN, REACH, Extent
from dmelm.kernels.prediction.experts import Experts, Partition
from dmelm.kernels.prediction.region_ridge import leave_one_out
from dmelm.kernels.prediction.stack import Stack, build_stack
from dmelm.kernels.randomness import generator
from dmelm.kernels.readout import Readout, solve_readout
from dmelm.model.prediction import Machine, Predictor

# A smaller ridge, as a share of the Gram matrix's mean diagonal, is lost in rounding.
LEAST_RIDGE, LEAST_EXPERT_RIDGE = 1e-11, 1e-8
# A region keeps the rows that it has the most share in, which bounds its cost.
MAX_REGION_UNITS = 384
# A model does not store its experts' ridge, so it is chosen again, in a few regions.
EXPERT_RIDGES, N_PILOT_REGIONS, N_PILOT_UNITS = np.geomspace(10, 1e-6, 8), 3, 160


def refit_predictor(predictor: Predictor, examples: Examples) -> Predictor:
    """Return the predictor that has seen only these rows, at a small part of a fit's cost."""
    shuffled = examples.rows[generator(0, "refit").permutation(len(examples))]
    machines = (_refitted(machine, examples, shuffled) for machine in predictor.machines)
    refitted = replace(predictor, machines=tuple(machines))
    if (bounds := predictor.bounds) is not None:
        extent = Extent.of(examples.rows)
        is_tight = np.array_equal(bounds.inputs.high, bounds.ordinary.high)
        inputs = extent.widened(MARGIN if is_tight else REACH)
        refitted = replace(
            refitted, bounds=replace(bounds, inputs=inputs, reach=extent.widened(REACH))
        )
    if predictor.experts is None:
        return refitted
    left = examples.targets - replace(refitted, experts=None, bounds=None).scores(examples.rows)
    points = predictor.scaled(examples.rows) @ predictor.experts.partition.axes
    weights = examples.weights / examples.weights.mean()
    return replace(
        refitted, experts=refit_experts(predictor.experts.partition, points, left, weights)
    )


def _refitted(machine: Machine, examples: Examples, shuffled: Array) -> Machine:
    # A unit at a row that is left out would have nothing to hold its coefficient in check.
    stack = build_stack(
        replace(machine.design.stack, layers=()), machine.design.layers, shuffled, 0
    )
    readout = _readout(stack, machine.alpha, examples)
    return Machine(replace(machine.design, stack=stack), readout, machine.alpha)


def _readout(stack: Stack, alpha: float, examples: Examples) -> Readout:
    rows, weights = examples.rows, examples.weights
    if len(examples) > stack.width:
        moments = accumulate(stack, rows, examples.targets, weights, "float64")
        least = LEAST_RIDGE * (moments.cross.diagonal()[: stack.width].mean() or 1.0)
        return solve_readout(moments, max(alpha, least))
    features, roots = hidden(stack, rows, "float64"), np.sqrt(weights)[:, None]
    centre, mean = (np.average(values, 0, weights) for values in (features, examples.targets))
    design = roots * (features - centre)
    gram = design @ design.T
    least = LEAST_RIDGE * (gram.diagonal().mean() or 1.0)
    gram[np.diag_indices(len(gram))] += max(alpha, least)
    coefficients = design.T @ np.linalg.solve(gram, roots * (examples.targets - mean))
    return Readout(coefficients, mean - centre @ coefficients)


def refit_experts(
    fitted: Partition, points: Array, residuals: Array, weights: Array, ridge: float | None = None
) -> Experts:
    """Return experts in the `fitted` regions that hold any of the points, with units at those."""
    visits = list(fitted.visits(points))
    used = [region for region, _, _ in visits]
    members = [
        places[np.argsort(-shares, kind="stable")[:MAX_REGION_UNITS]]
        for _, places, shares in visits
    ]
    partition = replace(
        fitted,
        centres=fitted.centres[used],
        lengths=fitted.lengths[used],
        points=points,
        members=np.concatenate(members),
        starts=np.cumsum([0, *map(len, members)]),
    )
    pilots = np.argsort([-len(places) for places in members], kind="stable")[:N_PILOT_REGIONS]

    def error(ridge: float) -> float:
        total = 0.0
        for region in pilots:
            places = members[region][:N_PILOT_UNITS]
            units, ones = (
                replace(partition.region(region), points=points[places]),
                np.ones(len(places)),
            )
            errors = leave_one_out(
                units, residuals[places], ridge / weights[places], ones, 0 * ones
            )
            total += weights[places] @ errors
        return total

    ridge, coefficients = ridge or min(EXPERT_RIDGES, key=error), []
    for region, places in enumerate(members):
        gram = partition.region(region).gram()
        gram[np.diag_indices(len(gram))] += np.maximum(ridge / weights[places], LEAST_EXPERT_RIDGE)
        factor = np.linalg.cholesky(gram)
        coefficients.append(cho_solve((factor.T, False), residuals[places], check_finite=False))
    return Experts(partition, np.concatenate(coefficients))
