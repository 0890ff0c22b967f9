import numpy as np
import pytest
from sklearn.datasets import make_blobs, make_moons
from sklearn.metrics import adjusted_rand_score

from dmelm import datasets
from dmelm.kernels.atlas import clusters, graph
from dmelm.kernels.atlas.valleys import joined
from dmelm.kernels.neighbors import neighborhoods


def levels(X, seed=0):
    hierarchy = clusters.build_hierarchy(neighborhoods(X, 30), seed)
    partitions = [clusters.cluster_at(hierarchy, value, seed) for value in clusters.RESOLUTIONS]
    return clusters.choose_levels(hierarchy, *partitions)


def modularity(dense, labels):
    degrees = dense.sum(axis=1)
    excess = dense - np.outer(degrees, degrees) / degrees.sum()
    return excess[labels[:, None] == labels].sum() / degrees.sum()


@pytest.mark.parametrize("sizes", [[600, 300, 100], [40] * 30, [900, 30, 30, 30]])
def test_the_default_level_is_the_planted_groups_however_many(sizes):
    X, truth = make_blobs(sizes, n_features=20, cluster_std=2.5, random_state=0)
    found = levels(X)
    assert adjusted_rand_score(truth, found.labels[found.default_level]) > 0.99
    assert list(found.counts) == sorted(set(found.counts))
    for labels in found.labels:
        assert (np.diff(np.bincount(labels)) <= 0).all()


def test_one_round_cloud_is_one_cluster_by_default(rng):
    found = levels(rng.normal(size=(1000, 15)))
    assert found.counts[found.default_level] == 1 < found.counts[-1]


def test_coarsening_keeps_the_weight_and_absorbs_no_small_group():
    X, truth = make_blobs([1200, 700, 35, 35], n_features=20, random_state=0)
    fine = graph.affinity_graph(neighborhoods(X, 30))
    coarse, nodes = graph.coarsened(fine, 20)
    assert coarse.shape[0] < 200
    assert coarse.sum() == pytest.approx(fine.sum(), rel=1e-5)
    assert len(set(zip(nodes, truth, strict=True))) == coarse.shape[0]


def test_leiden_on_a_coarse_graph_is_nearly_as_good_as_on_the_whole(rng):
    fine = graph.affinity_graph(neighborhoods(rng.uniform(size=(1000, 3)), 30))
    coarse, nodes = graph.coarsened(fine, 300)
    rough = graph.leiden(coarse, 1.0, seed=0)[nodes]
    whole, before, after = (
        modularity(fine.toarray(), labels)
        for labels in (graph.leiden(fine, 1.0, seed=0), rough, graph.refined(fine, rough, 1.0))
    )
    assert after > before
    assert after > 0.97 * whole


def test_a_cut_through_a_group_is_joined_and_a_valley_is_not():
    X, truth = make_blobs(1500, centers=[[0, 0, 0], [4.5, 0, 0]], random_state=0)
    found = neighborhoods(X, 30)
    quarters = 2 * (X[:, 0] > 2.25) + (X[:, 1] > 0)
    log_radii = np.log(found.distances[:, 1:].mean(axis=1))
    labels = joined(graph.affinity_graph(found), quarters, log_radii, clusters.CLUSTER_VALLEY)
    assert adjusted_rand_score(truth, labels) > 0.93


@pytest.mark.parametrize("seed", range(3))
def test_a_sheet_or_a_curve_is_one_piece(seed):
    curve = np.random.default_rng(seed).uniform(0, 9, 3000)
    roll = datasets.swiss_roll(2500, noise=0.1, density_ratio=10, random_state=seed)[0]
    noise = np.random.default_rng(seed).normal(0, 0.015, (3000, 2))
    for X in (roll, np.c_[curve, np.sin(curve)], np.c_[curve, np.sin(curve)] + noise):
        assert clusters.sheet_pieces(neighborhoods(X, 30), seed).counts == (1,)


def test_flat_shapes_that_barely_touch_are_separate_pieces():
    touching = make_blobs(1500, centers=[[0, 0], [5.5, 0], [0, 6]], random_state=0)
    for X, truth in (touching, make_moons(600, noise=0.07, random_state=0)):
        [labels] = clusters.sheet_pieces(neighborhoods(X, 30), seed=0).labels
        assert adjusted_rand_score(truth, labels) > 0.97


def test_the_adjusted_rand_index_is_scikit_learns(rng):
    first = rng.integers(5, size=300)
    for second in (first, np.where(rng.random(300) < 0.3, 7, first), 0 * first):
        expected = adjusted_rand_score(first, second)
        assert clusters.adjusted_rand_index(first, second) == pytest.approx(expected)
