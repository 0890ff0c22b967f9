"""Fits the additive layer to rows in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples
from dmelm.kernels.tables.additive.choice import choose_loss, resists_freaks
from dmelm.kernels.tables.additive.evidence import AdditiveProblem, Fitter, fit_main_effects
from dmelm.kernels.tables.additive.joining import FittedLayer
from dmelm.kernels.tables.additive.knots import units_of
from dmelm.kernels.tables.additive.matrix import UnitMatrix
from dmelm.kernels.tables.additive.pairs import RowGradients, choose_pairs, pair_term
from dmelm.kernels.tables.additive.solution import AdditiveSolution
from dmelm.kernels.tables.additive.units import Term, unit_spans
from dmelm.kernels.tables.losses import Loss, class_loss, consecutive, target_columns
from dmelm.kernels.tables.variables import Variable
from dmelm.kernels.threads import ONE_THREAD, Threads

# Rounds of the evidence once the pairs are added, and again once the held-out rows are.
PAIR_ROUNDS, FINAL_ROUNDS = 3, 2
# Newton steps from heights of 0, which know nothing of the rows that a refit leaves out.
REFIT_ROUNDS = 4


@dataclass(frozen=True)
class AdditiveFit:
    """The layer fitted without the held-out rows, and the one fitted to all rows."""

    trial: FittedLayer
    final: FittedLayer


def fit_additive(
    examples: Examples,
    variables: Sequence[Variable],
    class_counts: Sequence[int] = (),
    loss: str = "auto",
    seed: int = 0,
    lowest: Array | None = None,
    threads: Threads = ONE_THREAD,
) -> AdditiveFit:
    """Return the layers of these rows. Targets are numbers, or a 0/1 column for each class.

    The held-out rows' targets take no part in the trial's pairs, smoothness or heights. Where the
    rows are a sample, `lowest` has each number's lowest value in all rows.
    """
    examples = examples[examples.weights > 0]
    lowest = examples.targets.min(axis=0) if lowest is None else lowest
    terms = [
        Term((at,), units_of(variable, examples.rows)) for at, variable in enumerate(variables)
    ]
    kept = examples[~examples.is_validation] if examples.has_fold else examples
    matrix = UnitMatrix(terms, kept.rows, threads)
    trials, finals = [], []
    for output, columns in enumerate(consecutive(class_counts or [1] * kept.targets.shape[1])):
        problem = AdditiveProblem(matrix, kept.targets[:, columns], kept.weights)
        if class_counts:
            chosen: Loss = class_loss(class_counts[output])
        else:
            chosen = choose_loss(loss, float(lowest[output]), terms, kept.rows, problem, seed)
        is_robust = loss == "auto" and resists_freaks(chosen)
        fitter, null = fit_main_effects(chosen, terms, problem, is_robust, seed)
        fitter = _with_pairs(fitter, null, variables, kept.rows, examples.rows, seed)
        finish_trial = threads.start(fitter.final_solution, [seed])
        if examples.has_fold:
            whole = _problem(fitter.solution, examples, columns, threads)
            fitter = Fitter(fitter.solution, fitter.priors, whole)
            fitter.tune(FINAL_ROUNDS, seed)
        trials += finish_trial()
        finals.append(fitter.final_solution(seed) if examples.has_fold else trials[-1])
    return AdditiveFit(FittedLayer(tuple(trials)), FittedLayer(tuple(finals)))


def refit(layer: FittedLayer, examples: Examples) -> FittedLayer:
    """Return the layer's terms fitted afresh to these rows, with their smoothness as it is."""
    examples, solutions = examples[examples.weights > 0], []
    outputs = zip(layer.solutions, layer.priors, target_columns(layer.losses), strict=True)
    for solution, priors, columns in outputs:
        fitter = Fitter(solution, priors, _problem(solution, examples, columns))
        solutions.append(fitter.solve(REFIT_ROUNDS, from_zero=True))
    return FittedLayer(tuple(solutions))


def _problem(
    solution: AdditiveSolution, examples: Examples, columns: slice, threads: Threads = ONE_THREAD
) -> AdditiveProblem:
    matrix = UnitMatrix(solution.terms, examples.rows, threads)
    return AdditiveProblem(matrix, examples.targets[:, columns], examples.weights)


def _with_pairs(
    fitter: Fitter,
    null: Array,
    variables: Sequence[Variable],
    rows: Array,
    all_rows: Array,
    seed: int,
) -> Fitter:
    """Return the fit extended by the pairs that it misses, with units that cover `all_rows`."""
    solution, threads = fitter.solution, fitter.problem.matrix.threads
    gradient, curvature = fitter.linearised(fitter.scores())
    residuals = RowGradients(*(each.T.copy() for each in (gradient, curvature.diagonal, null)))
    squares = solution.shares * np.sum(solution.heights**2, axis=1)
    strengths = np.array([squares[span].sum() for span in unit_spans(solution.terms)])
    terms, starts = [], []
    for pair in choose_pairs(variables, rows, residuals, strengths, threads):
        if term := pair_term(variables, pair, all_rows, solution.loss.n_scores):
            terms.append(term)
            starts.append(pair.variance)
    if not terms:
        return fitter
    problem = replace(fitter.problem, matrix=UnitMatrix([*solution.terms, *terms], rows, threads))
    fitter = fitter.with_terms(terms, np.array(starts), problem)
    fitter.tune(PAIR_ROUNDS, seed)
    return fitter
