"""t-SNE's parts against dense formulas, and its layout against scikit-learn's."""

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.datasets import load_digits
from sklearn.manifold import TSNE, trustworthiness

from dmelm.kernels.embedding import tsne
from dmelm.kernels.embedding.repulsion import repulsion
from dmelm.kernels.embedding.sampled_repulsion import SampledRepulsion
from dmelm.kernels.embedding.tsne_attraction import Attraction
from dmelm.kernels.embedding.tsne_descent import optimise
from dmelm.kernels.embedding.tsne_schedule import fresh_schedule
from dmelm.kernels.neighbors import neighborhoods
from dmelm.kernels.threads import ONE_THREAD

ALL_ROWS = slice(None)


def affinities(points, perplexity, n_neighbors):
    found = neighborhoods(points, n_neighbors)
    return tsne.joint_affinities(found.positions, tsne.conditional_affinities(found, perplexity))


def attraction(pairs, places):
    forces = np.empty_like(places)
    Attraction(pairs, np.arange(len(places)), ONE_THREAD).start(places, forces)()
    return forces


def test_affinities_match_a_root_finder(rng):
    points, shares = rng.standard_normal((31, 4)), np.zeros((31, 31))
    for row, squares in enumerate(cdist(points, points, "sqeuclidean")):
        others = np.arange(31) != row
        gaps = squares[others] - squares[others].min()
        sharpness = brentq(lambda b, gaps=gaps: entropy(np.exp(-b * gaps)) - np.log(10), 0, 100)
        shares[row, others] = np.exp(-sharpness * gaps) / np.exp(-sharpness * gaps).sum()
    expected = (shares + shares.T) / 62
    # The sharpness is bisected 14 times in float32, which leaves about 6e-6.
    np.testing.assert_allclose(affinities(points, 10, 30).toarray(), expected, atol=1e-5)


@pytest.mark.parametrize("spread", [0.01, 3, 40])
@pytest.mark.parametrize("n_components", [1, 2, 3])
def test_the_forces_are_the_dense_gradient(rng, n_components, spread):
    pairs = affinities(rng.standard_normal((600, 5)), 8, 16)
    places = rng.normal(0, spread, (10, n_components))[rng.integers(10, size=600)]
    places = (places + rng.normal(0, spread / 8, places.shape)).astype(np.float32)
    w = 1 / (1 + cdist(places, places, "sqeuclidean")) - np.eye(600)
    # The grid is an approximation, at its worst along a long line.
    grid_error = 0.1 if (n_components, spread) == (1, 40) else 0.04
    for found, strengths, tolerance in (
        (attraction(pairs, places), pairs.toarray() * w, 1e-5),
        (repulsion(places)(ALL_ROWS), w * w / w.sum(), grid_error),
    ):
        expected = (strengths[..., None] * (places[:, None] - places)).sum(axis=1)
        assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)


@pytest.mark.parametrize("n_components", [1, 2, 3])
def test_cutting_the_grid_and_near_pairs_into_pieces_keeps_the_forces(
    rng, monkeypatch, n_components
):
    places = rng.normal(0, 900 if n_components == 1 else 30, (900, n_components)).astype(np.float32)
    whole = repulsion(places)(ALL_ROWS)
    for name in ("SLAB_NODES", "EXTENT_ROWS", "NEAR_ROWS"):
        monkeypatch.setattr(f"dmelm.kernels.embedding.repulsion.{name}", 50)
    forces_on = repulsion(places)
    cut = np.vstack([forces_on(slice(0, 333)), forces_on(slice(333, 900))])
    np.testing.assert_allclose(cut, whole, atol=1e-4 * abs(whole).max())


def test_the_forces_in_many_dimensions_average_to_the_dense_gradient(rng):
    pairs = affinities(rng.standard_normal((200, 5)), 8, 16)
    places = np.sort(rng.normal(0, 1, (200, 7)), axis=0).astype(np.float32)
    offsets, w = places[:, None] - places, 1 / (1 + cdist(places, places, "sqeuclidean"))
    np.fill_diagonal(w, 0)
    sampled = SampledRepulsion(200, 7)
    for found, strengths, tolerance in (
        (attraction(pairs, places), pairs.toarray() * w, 1e-5),
        (
            np.mean([sampled(places, 16)(ALL_ROWS) for _ in range(2000)], axis=0),
            w * w / w.sum(),
            0.05,
        ),
    ):
        expected = (strengths[..., None] * offsets).sum(axis=1)
        assert np.linalg.norm(found - expected) < tolerance * np.linalg.norm(expected)


def test_the_start_does_not_depend_on_the_basis_or_on_a_wild_row(rng):
    points = rng.exponential(size=(500, 6)) * [8, 4, 1, 1, 1, 1]
    turned = np.vstack([-points @ np.linalg.qr(rng.normal(size=(6, 6)))[0], np.full(6, 1e9)])
    first, second = (tsne.principal_scores(rows, 2)[:500] for rows in (points, turned))
    assert np.diag(np.corrcoef(first.T, second.T), 2).min() > 0.99
    assert np.diag(np.corrcoef(first.T, points.T[:2]), 2).min() > 0.95


@pytest.mark.parametrize("n_components", [1, 2, 3])
def test_it_lays_digits_out_as_well_as_scikit_learn(n_components):
    X = load_digits().data[:400]
    schedule = fresh_schedule(len(X), n_components)
    start = tsne.as_start(tsne.principal_scores(X, n_components), schedule.radius)
    ours = optimise(affinities(X, 15, 30), start, schedule.steps)
    theirs = TSNE(n_components, perplexity=15, max_iter=400, random_state=0).fit_transform(X)
    assert trustworthiness(X, ours) > trustworthiness(X, theirs) - 0.002


@pytest.mark.parametrize("count", [150, 300])
def test_a_cloud_with_no_groups_does_not_shrink_to_a_point_in_many_dimensions(rng, count):
    X, schedule = rng.standard_normal((count, 20)), fresh_schedule(count, 5)
    start = tsne.as_start(tsne.principal_scores(X, 5), schedule.radius)
    perplexity = min(15, count // 3)
    layout = optimise(affinities(X, perplexity, 2 * perplexity), start, schedule.steps)
    assert len(np.unique(layout, axis=0)) == count
    assert trustworthiness(X, layout) > trustworthiness(X, start)
