import numpy as np
import pytest
from scipy.spatial import procrustes
from scipy.spatial.distance import cdist
from sklearn.manifold import Isomap, trustworthiness

from dmelm import datasets, metrics
from dmelm.errors import InputError
from dmelm.kernels.randomness import sample_positions

from helpers import r2, ragged

X, TRUTH = datasets.swiss_roll(400, noise=0.2)
FLATTENED = X[:, :2] * [1, 2]


def test_trustworthiness_and_continuity_equal_scikit_learns():
    assert metrics.trustworthiness(X, FLATTENED, n_neighbors=7) == pytest.approx(
        trustworthiness(X, FLATTENED, n_neighbors=7)
    )
    assert metrics.continuity(X, FLATTENED) == pytest.approx(
        trustworthiness(FLATTENED, X, n_neighbors=10)
    )


def test_neighbour_recall_equals_the_overlap_of_sorted_distances():
    true, shown = (cdist(rows, rows).argsort(axis=1)[:, 1:11] for rows in (X, FLATTENED))
    overlaps = [len(np.intersect1d(*pair)) / 10 for pair in zip(true, shown, strict=True)]
    assert metrics.neighbor_recall(X, FLATTENED) == pytest.approx(np.mean(overlaps))


def test_residual_variance_equals_that_of_isomaps_paths():
    pairs = np.triu_indices(400, 1)
    paths = Isomap(n_neighbors=10).fit(X).dist_matrix_[pairs]
    expected = 1 - np.corrcoef(paths, cdist(FLATTENED, FLATTENED)[pairs])[0, 1] ** 2
    assert metrics.residual_variance(X, FLATTENED) == pytest.approx(expected)


def test_procrustes_error_equals_scipys_and_affine_r2_scikit_learns():
    assert metrics.procrustes_error(TRUTH, FLATTENED) == pytest.approx(
        procrustes(TRUTH, FLATTENED)[2]
    )
    assert metrics.procrustes_error(TRUTH, 1.5 * TRUTH[:, ::-1], scaling=False) == pytest.approx(
        0.25
    )
    np.testing.assert_allclose(metrics.affine_r2(TRUTH, FLATTENED), r2(TRUTH, FLATTENED))


def test_local_distortion_is_the_stretch_of_each_row():
    np.testing.assert_allclose(metrics.local_distortion(TRUTH, 1.25 * TRUTH, sample_size=100), 0.25)
    lazy = metrics.local_distortion(ragged(X), FLATTENED)
    np.testing.assert_allclose(lazy.compute(), metrics.local_distortion(X, FLATTENED))


@pytest.mark.parametrize("measure", [metrics.trustworthiness, metrics.procrustes_error])
def test_the_standard_error_is_about_the_spread_over_samples(measure):
    rows, truth = datasets.swiss_roll(20_000, chunks=20_000)
    rows, truth = rows.persist(), truth.persist()
    estimates = [
        measure(truth, rows[:, :2], sample_size=300, random_state=seed) for seed in range(20)
    ]
    assert 0.5 < np.mean([own.standard_error for own in estimates]) / np.std(estimates) < 2


def test_arrays_of_different_lengths_are_refused():
    with pytest.raises(InputError, match="400 and 399 rows"):
        metrics.trustworthiness(X, TRUTH[1:])


@pytest.mark.parametrize("n_columns", [3, 30])
def test_recall_seeks_the_sampled_rows_neighbours_among_all_rows(rng, n_columns):
    X = rng.standard_normal((9000, n_columns))
    embedding = X[:, :2] + rng.normal(0, 0.01, (9000, 2))
    queries = sample_positions(9000, 200, seed=0)
    near = [np.argsort(cdist(rows[queries], rows))[:, 1:11] for rows in (X, embedding)]
    expected = np.mean([len(np.intersect1d(*pair)) / 10 for pair in zip(*near, strict=True)])
    for rows in (X, ragged(X)):
        assert metrics.neighbor_recall(rows, embedding, sample_size=200) == pytest.approx(expected)
