"""Fits one output with a term for each variable, and no pairs."""

from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.tables.additive.evidence import Fitter, empty_solution, with_terms
from dmelm.kernels.tables.additive.units import Term
from dmelm.kernels.tables.losses import Loss

# Rounds of the evidence, and the steps of conjugate gradients in each.
MAIN_ROUNDS = (6, 6)


def fit_main_effects(
    loss: Loss,
    terms: list[Term],
    matrix: Any,
    targets: Array,
    weights: Array,
    is_robust: bool,
    seed: int,
) -> Fitter:
    """Return the fit of `terms`, whose units at the rows are `matrix`."""
    empty = empty_solution(loss, targets, weights, is_robust)
    shares = (weights @ matrix / weights.sum())[:-1]
    starts = np.full(len(terms), empty.scale / (2 * len(terms) + 2))
    fitter = Fitter(with_terms(empty, terms, shares, starts), matrix, targets, weights)
    fitter.solve(1, MAIN_ROUNDS[1])
    fitter.tune(*MAIN_ROUNDS, seed)
    return fitter
