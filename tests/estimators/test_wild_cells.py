"""One wild cell must not set the scale of a standardised column."""

import numpy as np

from dmelm import ManifoldELM, datasets

from helpers import embedded, r2


def test_a_wild_cell_beside_a_wider_column_is_set_aside_and_named():
    X, truth = datasets.swiss_roll(1500, noise=0.02)
    X[:, 0] *= 1e4
    X[700, 2] = 9999
    model = ManifoldELM(standardize=True, n_neighbors=10, n_members=1, random_state=0)
    embedding, warned = embedded(model, X)
    assert "row 700 (counting from 0) in column 2" in warned
    assert r2(np.delete(truth, 700, 0), np.delete(embedding, 700, 0)).min() > 0.99
