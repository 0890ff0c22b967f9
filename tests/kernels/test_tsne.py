import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.datasets import load_digits
from sklearn.manifold import TSNE, trustworthiness

from dmelm.kernels.embedding.tsne import affinities, attraction, repulsion, tsne


def test_affinities_match_a_root_finder(rng):
    points, shares = rng.standard_normal((31, 4)), np.zeros((31, 31))
    for row, squares in enumerate(cdist(points, points, "sqeuclidean")):
        others = np.arange(31) != row
        own = squares[others] - squares[others].min()
        sharpness = brentq(lambda b, own=own: entropy(np.exp(-b * own)) - np.log(10), 0, 100)
        shares[row, others] = np.exp(-sharpness * own) / np.exp(-sharpness * own).sum()
    expected = np.triu(shares + shares.T) / 62
    np.testing.assert_allclose(affinities(points, 10).toarray(), expected, atol=1e-8)


@pytest.mark.parametrize("n_components", [1, 2, 3])
def test_the_forces_are_the_dense_gradient(rng, n_components):
    pairs = affinities(rng.standard_normal((150, 5)), 8)
    places = 10 * rng.standard_normal((150, n_components))
    w = 1 / (1 + cdist(places, places, "sqeuclidean")) - np.eye(150)
    pulls = ((pairs + pairs.T).toarray() - w / w.sum()) * w
    expected = (pulls[..., None] * (places[:, None] - places)).sum(axis=1)
    found = attraction(pairs, places) - repulsion(places)
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())


def test_it_lays_digits_out_as_well_as_scikit_learn():
    X = load_digits().data[:600]
    ours, theirs = tsne(X, 30, 2), TSNE(max_iter=500, random_state=0).fit_transform(X)
    assert trustworthiness(X, ours) > trustworthiness(X, theirs) - 0.002
