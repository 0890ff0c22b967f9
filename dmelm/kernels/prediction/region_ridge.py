"""Each region's exact kernel ridge, and the sums that add rows which are not its units."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import blas, cho_solve, lapack, solve_triangular

from dmelm.kernels.arrays import Array, squared_norms
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.experts import Experts, Partition, Region, tile_buffers

# However heavy a row is, a smaller ridge would leave the Gram matrix indefinite by rounding.
MIN_RIDGE = 1e-10


@dataclass(frozen=True)
class Problem:
    """What the regions fit. `shares` has an entry for each unit, and the others for each point.

    Two models are fitted at once. The first half of `targets` is for the trial, which leaves out
    the points that are `is_validation`, and the second half for the final model.
    """

    partition: Partition
    shares: Array
    targets: Array
    weights: Array
    is_validation: Array
    ridge: float


@dataclass(frozen=True)
class Solved:
    """Some regions' coefficients, and the summed sizes of their errors at the held-out points.

    `errors` has a row for the trial, and one for leave-one-out, which is like the final model.
    """

    coefficients: Array
    errors: Array


@dataclass(frozen=True)
class Pooled:
    """For each unit, the weight of the rows nearest to it, then the sums of their residuals."""

    sums: Array

    def __add__(self, other: "Pooled") -> "Pooled":
        return Pooled(self.sums + other.sums)


def join_solved(*parts: Solved) -> Solved:
    """Return the solutions of consecutive regions as one."""
    errors = np.sum([part.errors for part in parts], axis=0)
    return Solved(np.concatenate([part.coefficients for part in parts]), errors)


def solve_regions(problem: Problem, regions: range) -> Solved:
    """Return the ridges of these regions on their own points."""
    partition, solved = problem.partition, []
    for region in regions:
        members = partition.members[units := partition.units(region)]
        weights = problem.weights[members]
        n_kept = np.count_nonzero(~problem.is_validation[members])
        factor = _cholesky(partition.region(region).gram(), problem.ridge / weights)
        trial, final = np.hsplit(problem.targets[members], 2)
        # Held-out points come last, so the factor's leading block is the trial's factor.
        whitened = solve_triangular(factor, trial, lower=True, check_finite=False)
        last = factor[n_kept:, n_kept:]
        inverse = np.linalg.inv(last)
        left_out = inverse.T @ whitened[n_kept:] / squared_norms(inverse.T)[:, None]
        misses = (last @ whitened[n_kept:], left_out)
        errors = (problem.shares[units] * weights)[n_kept:] @ np.abs(misses)
        whitened[n_kept:] = 0
        trial = solve_triangular(factor, whitened, trans="T", lower=True, check_finite=False)
        final = cho_solve((factor.T, False), final, check_finite=False)
        solved.append(Solved(np.hstack([trial, final]), errors))
    return join_solved(*solved)


def pool(experts: Experts, residuals: Examples) -> Pooled:
    """Return the sums of what each expert leaves of the residuals, by the nearest of its units.

    The rows are scaled. Held-out rows add nothing to the trial's half of the sums.
    """
    partition, n_columns = experts.partition, residuals.targets.shape[1]
    points = (residuals.rows @ partition.axes).astype(np.float32)
    sums, buffers = np.zeros((len(partition.members), 1 + n_columns)), tile_buffers()
    for region, places, _ in partition.visits(points):
        units = partition.units(region)
        # Units that are equally near go by their order, and not by rounding.
        nudges = 1e-14 * np.arange(units.stop - units.start)
        nearest, left = np.empty(len(places), np.intp), residuals.targets[places]
        for span, tile in partition.region(region).tiles(points[places], buffers):
            left[span] -= tile @ experts.coefficients[units]
            nearest[span] = np.argmax(np.subtract(tile, nudges, out=tile), axis=1)
        left[residuals.is_validation[places], : n_columns // 2] = 0
        weights = residuals.weights[places, None]
        np.add.at(sums[units], nearest, np.hstack([weights, weights * left]))
    return Pooled(sums)


def solve_pooled(problem: Problem, first: Solved, pooled: Pooled, regions: range) -> Solved:
    """Return these regions' ridges on all rows: on `first` at each unit, plus its mean residual."""
    partition, coefficients = problem.partition, []
    for region in regions:
        gram, units = partition.region(region).gram(), partition.units(region)
        weights, sums = np.hsplit(pooled.sums[units], [1])
        # Of two units at one point, the second gets no row.
        weights = np.maximum(weights, 1e-9 * problem.ridge)
        targets = blas.dsymm(1, gram, first.coefficients[units], lower=True) + sums / weights
        factor = _cholesky(gram, problem.ridge / weights[:, 0])
        coefficients.append(cho_solve((factor.T, False), targets, check_finite=False))
    return Solved(np.concatenate(coefficients), 0 * first.errors)


def leave_one_out(
    region: Region, targets: Array, ridges: Array, counts: Array, scatter: Array
) -> Array:
    """Return each unit's mean squared error when one of its rows is left out.

    A unit stands for `counts` rows, whose targets have the variance `scatter` about their mean.
    """
    inverse = lapack.dtrtri(_cholesky(region.gram(), ridges).T, overwrite_c=True)[0].T
    ridges = np.maximum(ridges, MIN_RIDGE)
    misfits = ridges**2 * squared_norms(inverse.T @ (inverse @ targets))
    slack = (counts - 1 + ridges * squared_norms(inverse.T)) / counts
    return np.asarray((misfits + scatter) / slack**2)


def _cholesky(gram: Array, ridges: Array) -> Array:
    gram[np.diag_indices(len(gram))] += np.maximum(ridges, MIN_RIDGE)
    # NumPy's, unlike scipy's, lets other tasks run meanwhile.
    return np.linalg.cholesky(gram)
