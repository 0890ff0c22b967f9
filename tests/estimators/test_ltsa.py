import numpy as np
import pytest
from scipy.linalg import subspace_angles

from dmelm import LTSA, datasets
from dmelm.stages.embedding import patches

import twins
from helpers import assert_same, r2, ragged


@pytest.mark.parametrize("balanced", [False, True])
def test_equals_the_dense_twin(balanced):
    X, _ = datasets.swiss_roll(500, noise=0.02, random_state=1)
    model = LTSA(n_neighbors=9, balanced=balanced, random_state=0).fit(X)
    values, vectors = twins.ltsa(X, 2, 9, balanced)
    assert subspace_angles(model.embedding_, vectors).max() < 1e-6
    np.testing.assert_allclose(model.eigenvalues_, values, rtol=1e-5)


def test_unrolls_a_clean_roll():
    X, truth = datasets.swiss_roll(10_000)
    model = LTSA(random_state=0).fit(X)
    assert r2(truth, model.embedding_).min() > 0.9999
    assert model.residuals_.max() < 1e-9


@pytest.mark.filterwarnings("ignore:Repeated rows")
@pytest.mark.parametrize("n_features", [3, 30])
def test_many_blocks_on_workers_give_what_one_block_does(client, monkeypatch, n_features):
    X, _ = datasets.s_curve(900, noise=0.002, n_features=n_features)
    X[300:600] = X[:300]
    expected = LTSA(random_state=0).fit_transform(X)
    monkeypatch.setattr(patches, "REFERENCE_VALUES", 1)
    assert_same(expected, LTSA(random_state=0).fit_transform(ragged(X)))
