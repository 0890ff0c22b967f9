"""Trust among clusters, against the plain distance to the nearest training row."""

import numpy as np
import pytest
from scipy.spatial import KDTree
from scipy.stats import kstest
from sklearn.metrics import roc_auc_score

from dmelm import ManifoldELM, datasets, load, save

pytestmark = pytest.mark.filterwarnings("ignore::dmelm.errors.EmbeddingWarning")


def loose_groups(n_rows, seed, first_group=0):
    """Rows of 20 groups that touch. Some rows lie far out, so each group has a sparse rim."""
    centres, rng = np.random.default_rng(0).normal(0, 1, (40, 12)), np.random.default_rng(seed)
    offsets = rng.lognormal(-1, 0.5, (n_rows, 1)) * rng.standard_normal((n_rows, 12))
    return centres[first_group + rng.integers(20, size=n_rows)] + offsets


def test_trust_is_uniform_and_tells_foreign_rows_as_well_as_the_nearest_distance():
    X, known, foreign = loose_groups(1500, 1), loose_groups(1000, 2), loose_groups(500, 3, 20)
    rows, is_known = np.vstack([known, foreign]), np.arange(1500) < 1000
    trust = ManifoldELM(layout="tsne", random_state=0).fit(X).score_samples(rows)
    plain = roc_auc_score(is_known, -KDTree(X).query(rows)[0])
    assert roc_auc_score(is_known, trust) > plain - 0.01
    assert kstest(trust[is_known], "uniform").statistic < 0.06


@pytest.mark.parametrize("layout", ["tsne", "ltsa"])
def test_a_repeated_row_is_trusted_and_a_lone_one_is_not(layout, tmp_path):
    X = loose_groups(500, 1) if layout == "tsne" else datasets.s_curve(500, noise=0.01)[0]
    repeated, lone = np.full((2, X.shape[1]), [[5.0], [-5.0]])
    options = {"n_neighbors": 10, "n_members": 1, "random_state": 0}
    model = ManifoldELM(layout=layout, **options).fit(np.vstack([X, *[repeated] * 30, lone]))
    save(model, tmp_path / "model")
    trust = load(tmp_path / "model").score_samples(np.array([repeated, lone, 2 * repeated]))
    assert trust[0] == 1
    assert trust[1:].max() < 0.05
