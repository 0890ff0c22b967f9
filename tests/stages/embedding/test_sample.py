"""All rows overrule a sample in which a column is constant."""

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import KDTree

from dmelm import ManifoldELM
from dmelm.engine.rows import as_rows
from dmelm.kernels.embedding.columns import FeatureGroup
from dmelm.kernels.randomness import sample_positions
from dmelm.stages.embedding.sampled_input import sampled_input
from dmelm.stages.embedding.spec import ManifoldSpec
from dmelm.storage.work import WorkStore

from helpers import counting, embedded

N_ROWS, SIZE = 20_000, 1000
UNIFORM = sample_positions(N_ROWS, SIZE, 0)
RARE = np.setdiff1d(np.arange(N_ROWS), UNIFORM)[::600]


def with_rare_column(step):
    """Six clusters, and a column that is 3 but in a few rows of the first, which no sample has."""
    groups = np.arange(N_ROWS) % 6
    groups[RARE] = 0
    X = np.random.default_rng(0).standard_normal((N_ROWS, 7))
    X[:, :6] += 8 * np.eye(6)[groups]
    X[:, 6] = 3
    X[RARE, 6] += step
    return X


def drawn(data, **settings):
    rows = as_rows(data, keep_sparse=True)
    sample = sampled_input(rows, None, SIZE, ManifoldSpec(**settings), WorkStore(), None)
    return rows.runner.fetch(sample.drawn.sample.value)[0]


@pytest.mark.parametrize(("step", "standardize"), [(-20, False), (1e-3, True)])
def test_rows_that_differ_only_there_are_a_group_of_their_own(step, standardize):
    model = ManifoldELM(
        layout="tsne", sample_size=SIZE, max_landmarks=1500, standardize=standardize, random_state=0
    )
    embedding, _ = embedded(model, with_rare_column(step))
    neighbors = KDTree(embedding).query(embedding[RARE], 6)[1]
    assert np.isin(neighbors, RARE).mean() > 0.95


@pytest.mark.parametrize(("step", "n_passes"), [(0, 1), (1e-3, 1), (20, 2)])
def test_rows_are_read_again_only_where_the_sample_was_wrong(step, n_passes):
    lazy, reads = counting(with_rare_column(step), 3001)
    sample = drawn(lazy)
    assert len(reads) == n_passes * N_ROWS
    assert len(sample.positions) == SIZE + 8 * (n_passes - 1)


def test_the_added_rows_are_the_same_for_any_blocks_and_for_sparse_rows():
    X = with_rare_column(20)
    whole, cut, thin = drawn(X), drawn(counting(X, 777)[0]), drawn(sparse.csr_array(X))
    np.testing.assert_array_equal(whole.rows, X[whole.positions])
    np.testing.assert_array_equal(cut.rows, whole.rows)
    np.testing.assert_array_equal(thin.rows, whole.rows)


@pytest.mark.parametrize(("kind", "n_added"), [("number", 8), ("labels", 0)])
def test_in_a_balanced_table_any_step_of_a_number_counts(kind, n_added):
    columns = (FeatureGroup("others", "vector", 6), FeatureGroup("rare", kind))
    sample = drawn(with_rare_column(1e-3), standardize=None, columns=columns)
    assert len(sample.positions) == SIZE + n_added
