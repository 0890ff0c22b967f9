"""Reweighting a small held-out fold, against the error of all rows."""

import numpy as np

from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.reweighting import balancing_factors


def test_a_reweighted_fold_is_nearer_to_the_error_of_all_rows(rng):
    x, noise = rng.normal(size=(2, 500, 1))
    y = x + 0.3 * np.sin(3 * x) + noise
    squares, plain, balanced = noise[:, 0] ** 2, [], []
    for _ in range(100):
        in_fold = rng.random(500) < 0.2
        factors = balancing_factors(Examples(x, y, np.ones(500), in_fold), x)
        plain.append(squares[in_fold].mean() - squares.mean())
        balanced.append(np.average(squares[in_fold], weights=factors) - squares.mean())
    assert np.std(balanced) < 0.5 * np.std(plain)
    assert abs(np.mean(balanced)) < 0.02
