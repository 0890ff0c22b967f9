import numpy as np
import pytest
from scipy.linalg import subspace_angles
from scipy.spatial.distance import cdist, pdist
from sklearn.manifold import trustworthiness

from dmelm import datasets
from dmelm.kernels.embedding import quality
from dmelm.kernels.embedding.eigensolver import GraphShape, bottom_eigenpairs
from dmelm.kernels.embedding.landmarks import farthest_points
from dmelm.kernels.embedding.metric_fit import fit_metric, jacobians
from dmelm.kernels.embedding.patches import alignment_matrix, fit_patches, patch_counts
from dmelm.kernels.embedding.training_set import alignment_of
from dmelm.kernels.layers import draw_units, hidden
from dmelm.kernels.neighbors import nearest, neighborhoods
from dmelm.kernels.projection import centring, fit_projection

import twins

WIDE_GRAPH, DEEP_GRAPH = GraphShape(depth=1, width=10**6), GraphShape(depth=10**3, width=1)


def patches_of(X, n_components, n_neighbors):
    return fit_patches(X, neighborhoods(X, n_neighbors).positions, n_components)


@pytest.mark.parametrize("n_columns", [3, 30])
def test_neighbours_equal_a_full_sort(n_columns):
    queries, references = np.split(np.random.default_rng(0).random((900, n_columns)) + 1e4, [400])
    found, distances = nearest(queries, references, 7), cdist(queries, references)
    np.testing.assert_array_equal(found.positions, distances.argsort(axis=1)[:, :7])
    np.testing.assert_allclose(found.distances, np.sort(distances, axis=1)[:, :7], rtol=1e-9)


@pytest.mark.parametrize("n_features", [3, 40])
def test_alignment_matrix_equals_the_dense_sum(n_features):
    X, _ = datasets.s_curve(200, noise=0.01, n_features=n_features)
    phi = alignment_matrix(patches_of(X, 2, 9)).toarray()
    np.testing.assert_allclose(phi, twins.alignment(X, 2, 9)[0], atol=1e-9)


def test_alignment_stays_semidefinite_where_patches_lack_rank():
    line = np.repeat(np.linspace(0, 1, 20), 4)[:, None] * [1.0, 2.0, 3.0]
    assert np.linalg.eigvalsh(alignment_matrix(patches_of(line, 2, 6)).toarray())[0] > -1e-10


def test_the_manifold_penalty_is_the_dense_quadratic_form():
    X, _ = datasets.s_curve(200)
    units = draw_units(X, 12, scale=1, seed=0)
    H, phi = hidden(units, X), twins.alignment(X, 2, 8)[0]
    penalty = alignment_of(X, 8, 2).penalty(units, X)
    np.testing.assert_allclose(penalty, H.T @ phi @ H / np.trace(phi), atol=1e-12)


@pytest.mark.parametrize("shape", [WIDE_GRAPH, DEEP_GRAPH], ids=["iterating", "factoring"])
def test_both_routes_find_every_copy_of_a_repeated_eigenvalue(shape):
    X, _ = datasets.plane(600, sides=(1,) * 6)
    patches = patches_of(X, 6, 20)
    solved = bottom_eigenpairs(alignment_matrix(patches), patch_counts(patches), 6, shape, seed=0)
    assert subspace_angles(solved.vectors - solved.vectors.mean(0), X - X.mean(0)).max() < 1e-5


@pytest.mark.parametrize("n_components", [2, 3])
def test_metric_fit_recovers_distances_from_a_mix_with_harmonics(n_components):
    X, _ = datasets.plane(800, sides=(8, 1, 2)[:n_components])
    columns = np.column_stack([X, np.cos(X[:, 0]), X[:, 0] ** 2])
    mixed = columns @ np.random.default_rng(0).standard_normal((n_components + 2,) * 2)
    mapping, distortion = fit_metric(jacobians(patches_of(X, n_components, 10), mixed))
    assert distortion < 1e-5
    np.testing.assert_allclose(pdist(mixed @ mapping), pdist(X), atol=1e-4)


@pytest.mark.parametrize("n_features", [100, 1500])
def test_projection_stops_at_the_noise_edge(n_features):
    X, _ = datasets.swiss_roll(2000, noise=0.3, n_features=n_features)
    assert fit_projection(X, centring(X, False), 2, seed=0).width == 3


def test_projection_keeps_fifty_components_of_a_falling_spectrum():
    X = np.random.default_rng(0).standard_normal((2000, 80)) / np.arange(1, 81)
    assert fit_projection(X, centring(X, False), 2, seed=0).width == 50


def test_each_farthest_point_is_farthest_from_those_before():
    X = np.random.default_rng(0).standard_normal((300, 5))
    chosen = farthest_points(X, 20)
    expected = [cdist(X, X[chosen[:step]]).min(axis=1).argmax() for step in range(1, 20)]
    assert chosen[1:].tolist() == expected


def test_trustworthiness_equals_scikit_learns():
    X, _ = datasets.swiss_roll(500)
    ours = quality.rank_scores(
        quality.shown_ranks(quality.neighbor_ranks(quality.gram_matrix(X)), X[:, :2], 10)
    ).mean()
    assert ours == pytest.approx(trustworthiness(X, X[:, :2], n_neighbors=10))
