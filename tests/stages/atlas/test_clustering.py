import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_blobs
from sklearn.metrics import adjusted_rand_score

from dmelm import ManifoldELM, datasets
from dmelm.errors import InputError
from dmelm.estimators.base import fitted_record
from dmelm.stages.atlas.applying import cluster_function, transfer

from helpers import ragged

pytestmark = pytest.mark.filterwarnings("ignore::dmelm.errors.EmbeddingWarning")


@pytest.fixture(scope="module")
def blobs():
    """A model of five groups, some of whose rows were masked; the rows, and their groups."""
    X, truth = make_blobs([250, 150, 100, 60, 40], n_features=12, random_state=0)
    X = np.ma.array(X)
    X[[0, 17, 300]] = np.ma.masked
    return ManifoldELM(clusters=True, layout="tsne", random_state=0).fit(X), X, truth


def test_clusters_are_the_groups_by_size_and_masked_rows_have_none(blobs):
    model, X, truth = blobs
    np.testing.assert_array_equal(model.predict(X), np.where(X.mask[:, 0], -1, truth))
    every_level = cluster_function(fitted_record(model), "all")(X.data)
    for level, count in enumerate(model.n_clusters_):
        np.testing.assert_array_equal(model.predict(X.data, level), every_level[:, level])
        assert len(set(every_level[:, level])) == count


@pytest.mark.parametrize("level", [99, -99, 1.0, "fine", True])
def test_an_unknown_level_is_refused_with_the_known_ones(blobs, level):
    with pytest.raises(InputError, match=r"not a level.* 0 \(5\)"):
        blobs[0].predict(blobs[1], level)


def test_neighbours_are_at_their_positions_in_the_users_input(blobs):
    model, X, _ = blobs
    distances, positions = model.kneighbors(X, 4)
    exact = np.where(X.mask[:, 0], np.inf, cdist(X.data, X.data))
    is_used = ~X.mask[:, 0]
    np.testing.assert_array_equal(positions[is_used], np.argsort(exact)[is_used, :4])
    np.testing.assert_allclose(distances[is_used], np.sort(exact)[is_used, :4], atol=1e-3)
    assert (positions[~is_used] == -1).all()
    lazy = model.kneighbors(ragged(X.data[20:200]), 4)[1]
    np.testing.assert_array_equal(lazy.compute(), positions[20:200])
    with pytest.raises(InputError, match="from 1 to 597"):
        model.kneighbors(X, 598)


def test_a_few_labelled_rows_label_all_others(blobs):
    model, X, truth = blobs
    manifold = fitted_record(model)
    labels = np.where(np.arange(600) % 4, -1, truth)[manifold.atlas.positions]
    codes, confidence = transfer(manifold, X, labels)
    np.testing.assert_array_equal(codes, np.where(X.mask[:, 0], -1, truth))
    assert np.nanmin(confidence) > 0.9
    with pytest.raises(InputError, match="empty in every training row"):
        transfer(manifold, X, np.full_like(labels, -1))


def test_where_landmarks_are_means_real_rows_are_kept(roll, roll_model):
    distances, positions = roll_model.kneighbors(roll[0][:50], 1)
    assert positions[:, 0].tolist() == list(range(50))
    assert distances.max() < 1e-3


@pytest.mark.parametrize("layout", ["ltsa", "isomap"])
def test_any_layout_has_clusters_when_asked(layout):
    X, truth = make_blobs(400, n_features=20, centers=4, cluster_std=3, random_state=0)
    settings = {"n_landmarks": 80, "n_neighbors": 8, "n_members": 1, "n_hidden": 32}
    model = ManifoldELM(clusters=True, layout=layout, random_state=0, **settings).fit(X)
    assert adjusted_rand_score(truth, model.predict(X)) > 0.99


@pytest.mark.slow
def test_a_sheet_is_one_cluster_when_asked_and_has_none_by_default():
    X = datasets.s_curve(800, noise=0.02, random_state=0)[0]
    model = ManifoldELM(clusters=True, n_members=1, n_hidden=32, random_state=0)
    assert model.fit(X).n_clusters_ == (1,)
    assert not hasattr(model.set_params(clusters="auto").fit(X), "n_clusters_")
    two = np.vstack([X[:400], X[400:] + 20])
    assert adjusted_rand_score(np.arange(800) // 400, model.fit(two).predict(two)) == 1


def test_a_few_rows_are_clustered_too():
    X, truth = make_blobs(30, n_features=5, random_state=0)
    model = ManifoldELM(clusters=True, layout="tsne", random_state=0).fit(X)
    assert adjusted_rand_score(truth, model.predict(X)) == 1
