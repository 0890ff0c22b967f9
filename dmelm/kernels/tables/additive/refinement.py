"""Takes a layer that was fitted to a sample on to the optimum of all rows.

A pass sums the exact gradient of all rows. The Hessian comes from the sample, so the pass costs
little for each row. It serves as the preconditioner of nonlinear conjugate gradients, whose line
search is a secant through the gradients of two passes.
"""

from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.examples import Examples
from dmelm.kernels.tables.additive.evidence import AdditiveProblem, Fitter
from dmelm.kernels.tables.additive.joining import FittedLayer, all_terms, side_by_side
from dmelm.kernels.tables.additive.matrix import TILE_ENTRIES, UnitMatrix
from dmelm.kernels.tables.additive.newton import conjugate_gradients
from dmelm.kernels.tables.additive.solution import AdditiveSolution
from dmelm.kernels.tables.losses import score_columns, target_columns

# Steps of conjugate gradients on the sample, which cost little beside a pass.
SOLVING_STEPS = 40
# A fit's own sampling error costs a deviance of 1 for each degree of freedom. A step that gains
# less than this share of that is the last.
LAST_GAIN = 0.3
# A secant says little about what lies far beyond its two points.
MAX_LENGTH = 1.5


@dataclass(frozen=True)
class UnitSums:
    """``H.T`` times the rows' gradients, curvatures and weights, over all outputs' units."""

    gradient: Array
    masses: Array
    weights: Array

    def __add__(self, other: "UnitSums") -> "UnitSums":
        return UnitSums(*map(np.add, vars(self).values(), vars(other).values()))


@dataclass(frozen=True)
class LineSearch:
    """One output's line search: the gradient at its solution, and the step that is tried next.

    `descent` is the sample's Newton step at the solution, from which `step` was made.
    """

    solution: AdditiveSolution
    gradient: Array | None = None
    descent: Array | None = None
    step: Array | None = None
    dual_step: Array | None = None
    is_done: bool = False

    def moved(self, length: float) -> AdditiveSolution:
        """Return the solution after this share of the step."""
        if self.step is None or self.dual_step is None:
            return self.solution
        return self.solution.moved(self.step, self.dual_step, length)


@dataclass(frozen=True)
class Refinement:
    """The searches of one layer's outputs. With `holds_out`, it ignores the held-out rows."""

    searches: tuple[LineSearch, ...]
    holds_out: bool

    @classmethod
    def of(cls, layer: FittedLayer, holds_out: bool) -> "Refinement":
        return cls(tuple(map(LineSearch, layer.solutions)), holds_out)

    @property
    def layer(self) -> FittedLayer:
        return FittedLayer(tuple(search.solution for search in self.searches))

    @property
    def is_done(self) -> bool:
        return all(search.is_done for search in self.searches)

    def weights(self, examples: Examples) -> Array:
        return examples.weights * ~examples.is_validation if self.holds_out else examples.weights


def unit_sums(refinements: tuple[Refinement, ...], examples: Examples) -> UnitSums:
    """Return these rows' sums at the end of each search's step.

    The layers have the same terms, and their sums lie along the first axis.
    """
    layers = [FittedLayer(tuple(s.moved(1) for s in each.searches)) for each in refinements]
    tables = [side_by_side(each.solutions, [s.heights for s in each.solutions]) for each in layers]
    offsets = np.concatenate([s.offset for layer in layers for s in layer.solutions])
    heights, n_scores = np.hstack(tables), tables[0].shape[1]
    terms, _ = all_terms(layers[0].solutions)
    sums = np.zeros((len(heights), len(layers) * (2 * n_scores + 1)))
    height = max(TILE_ENTRIES // (sum(term.n_slots for term in terms) + sums.shape[1]), 256)
    for tile in spans(len(examples), height):
        part, columns = examples[tile], []
        matrix = UnitMatrix(terms, part.rows)
        all_scores = np.hsplit(offsets + matrix.times(heights), len(layers))
        for refinement, layer, scores in zip(refinements, layers, all_scores, strict=True):
            weights = refinement.weights(part)
            columns += [*layer.derivatives(scores, part.targets, weights), weights[:, None]]
        sums += matrix.unit_sums(np.hstack(columns))
    by_layer = np.stack(np.hsplit(sums, len(layers)))
    return UnitSums(by_layer[..., :n_scores], by_layer[..., n_scores:-1], by_layer[..., -1])


def advanced(
    refinements: tuple[Refinement, ...], sums: UnitSums, sample: Examples
) -> tuple[Refinement, ...]:
    """Return the searches after a pass has given `sums`."""
    # Other blocks add in another order. Without the last bits, the solves see the same numbers.
    gradients, masses, weights = map(_rounded, vars(sums).values())
    solutions = refinements[0].layer.solutions
    losses = [solution.loss for solution in solutions]
    outputs = zip(
        all_terms(solutions)[1], score_columns(losses), target_columns(losses), strict=True
    )
    searches = [list(each.searches) for each in refinements]
    for output, (units, scores, targets) in enumerate(outputs):
        matrix = UnitMatrix(solutions[output].terms, sample.rows)
        priors = solutions[output].priors()
        for at, refinement in enumerate(refinements):
            if not (search := refinement.searches[output]).is_done:
                sampled = refinement.weights(sample)
                scaled = sampled * (weights[at, -1] / sampled.sum())
                problem = AdditiveProblem(matrix, sample.targets[:, targets], scaled)
                fitter = Fitter(search.solution, priors, problem)
                found = gradients[at][units, scores], masses[at][units, scores], weights[at][units]
                searches[at][output] = _advanced(search, fitter, UnitSums(*found))
    return tuple(
        replace(each, searches=tuple(new)) for each, new in zip(refinements, searches, strict=True)
    )


def _advanced(search: LineSearch, fitter: Fitter, sums: UnitSums) -> LineSearch:
    """Return one output's next search. `fitter` has the sample, with the weight of all rows."""
    gradient, length, before = sums.gradient, 1.0, np.zeros_like(sums.gradient)
    if search.gradient is not None:
        before = search.gradient - search.solution.duals
        start = np.sum(before * search.step)
        end = np.sum((gradient - search.moved(1).duals) * search.step)
        length = start / max(start - end, start / MAX_LENGTH) if start > 0 else 0.0
        gradient = search.gradient + length * (gradient - search.gradient)
    fitter.solution = search.moved(length)
    residuals = gradient - fitter.solution.duals

    _, curvature = fitter.linearised(fitter.scores())
    sampled = fitter.problem.matrix.unit_sums(curvature.diagonal)
    # A rare label may be missing from the sample. The factor ignores mere sampling noise.
    missed = np.maximum(sums.masses - 1.5 * sampled, 0)
    precondition = fitter.preconditioner(sampled + missed)
    steps = conjugate_gradients(
        fitter.problem.matrix, curvature, precondition, residuals[:, None], SOLVING_STEPS, missed
    )
    descent, dual_descent = steps[0][:, 0], steps[1][:, 0]
    exact = fitter.preconditioner(sums.masses)
    solution = fitter.solution.with_uncertainties(exact, sums.weights / sums.weights[-1])

    following = LineSearch(solution, gradient, descent, descent, dual_descent)
    if np.sum(residuals * descent) < LAST_GAIN * solution.freedoms.sum():
        return LineSearch(following.moved(min(length, 1)), is_done=True)
    if search.step is None or search.dual_step is None or not length:
        return following
    # Polak and Ribière's rule.
    carried = max(np.sum((residuals - before) * descent) / np.sum(before * search.descent), 0)
    return replace(
        following,
        step=descent + carried * search.step,
        dual_step=dual_descent + carried * search.dual_step,
    )


def _rounded(sums: Array) -> Array:
    fractions, exponents = np.frexp(sums)
    return np.asarray(np.ldexp(fractions.astype(np.float32).astype(np.float64), exponents))
