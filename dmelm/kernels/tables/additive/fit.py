"""Fits the additive layer to rows in memory."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples
from dmelm.kernels.tables.additive.choice import choose_loss
from dmelm.kernels.tables.additive.evidence import Fitter, Solution, with_terms
from dmelm.kernels.tables.additive.joining import FittedLayer
from dmelm.kernels.tables.additive.knots import MAX_KNOTS, MAX_REPEATS, units_of
from dmelm.kernels.tables.additive.main_effects import fit_main_effects
from dmelm.kernels.tables.additive.pairs import MAX_PAIRS, choose_pairs, pair_term
from dmelm.kernels.tables.additive.units import Term, unit_matrix, unit_spans
from dmelm.kernels.tables.losses import class_loss, consecutive, target_columns
from dmelm.kernels.tables.variables import Variable

# Rounds of Newton's method, and the steps of conjugate gradients in each.
PAIR_ROUNDS, FINAL_ROUNDS, SOLVING_ROUNDS = (5, 8), (2, 8), (2, 12)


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
) -> AdditiveFit:
    """Return the layers of these rows. Targets are numbers, or a 0/1 column for each class.

    The held-out rows' targets take no part in the trial's pairs, smoothness or heights.
    """
    examples = examples[examples.weights > 0]
    terms = [
        Term((at,), units_of(variable, examples.rows, MAX_KNOTS, MAX_REPEATS))
        for at, variable in enumerate(variables)
    ]
    kept = examples[~examples.is_validation] if examples.has_fold else examples
    matrix = unit_matrix(terms, kept.rows)
    trials, finals = [], []
    for output, columns in enumerate(consecutive(class_counts or [1] * kept.targets.shape[1])):
        targets = kept.targets[:, columns]
        if class_counts:
            chosen, is_robust = class_loss(class_counts[output]), False
        else:
            everything = examples.targets[:, columns]
            chosen, is_robust = choose_loss(
                loss, terms, matrix, targets, kept.weights, everything, seed
            )
        fitter = fit_main_effects(chosen, terms, matrix, targets, kept.weights, is_robust, seed)
        fitter = _with_pairs(fitter, variables, kept.rows, examples.rows, seed)
        fitter.solve(*SOLVING_ROUNDS)
        trials.append(fitter.settled())
        if examples.has_fold:
            fitter = _fitter(fitter.solution, examples, columns)
            fitter.tune(*FINAL_ROUNDS, seed)
            fitter.solve(*SOLVING_ROUNDS)
        finals.append(fitter.settled())
    return AdditiveFit(FittedLayer(tuple(trials)), FittedLayer(tuple(finals)))


def refit(layer: FittedLayer, examples: Examples) -> FittedLayer:
    """Return the layer's terms fitted afresh to these rows, with their smoothness as it is."""
    examples, solutions = examples[examples.weights > 0], []
    for solution, columns in zip(layer.solutions, target_columns(layer.model.losses), strict=True):
        zeros = np.zeros_like(solution.heights)
        fitter = _fitter(replace(solution, heights=zeros, duals=zeros), examples, columns)
        fitter.solve(5, 10)
        solutions.append(fitter.settled())
    return FittedLayer(tuple(solutions))


def _fitter(solution: Solution, examples: Examples, columns: slice) -> Fitter:
    matrix = unit_matrix(solution.terms, examples.rows)
    return Fitter(solution, matrix, examples.targets[:, columns], examples.weights)


def _with_pairs(
    fitter: Fitter, variables: Sequence[Variable], rows: Array, all_rows: Array, seed: int
) -> Fitter:
    """Return the fit extended by the pairs that its residuals show."""
    solution, weights = fitter.solution, fitter.weights
    gradient, curvature = fitter.linearised(fitter.scores())
    squares = solution.shares * np.sum(solution.heights**2, axis=1)
    strengths = np.array([squares[span].sum() for span in unit_spans(solution.terms)])
    count = int(MAX_PAIRS / np.sqrt(solution.loss.n_scores))
    chosen = choose_pairs(
        variables, rows, gradient, curvature.diagonal, fitter.null_gradient, strengths, count
    )
    made = [(pair_term(variables, (a, b), all_rows), variance) for a, b, variance in chosen]
    terms = [term for term, _ in made if term]
    if not terms:
        return fitter
    matrix = unit_matrix([*solution.terms, *terms], rows)
    shares = (weights @ matrix / weights.sum())[len(solution.shares) - 1 : -1]
    starts = np.array([variance for term, variance in made if term])
    fitter = Fitter(with_terms(solution, terms, shares, starts), matrix, fitter.targets, weights)
    fitter.tune(*PAIR_ROUNDS, seed)
    return fitter
