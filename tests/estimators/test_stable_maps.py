"""Maps of clusters in any dimension, which stay put between seeds, orders of rows and refits."""

import numpy as np
import pytest
from scipy.spatial import procrustes
from scipy.spatial.distance import pdist
from sklearn.cluster import KMeans
from sklearn.metrics import adjusted_rand_score

from dmelm import ManifoldELM, datasets, load, save
from dmelm.errors import InputError

from helpers import assert_same

pytestmark = pytest.mark.filterwarnings("ignore::dmelm.errors.EmbeddingWarning")
QUICK = {"n_members": 1, "n_hidden": 128}


def clusters(n_rows, n_groups=12, n_columns=30):
    """Rows sorted by their groups, whose centres are the same for any count of either."""
    centres = np.random.default_rng(0).normal(0, 2, (40, n_columns))
    groups = np.arange(n_rows) * n_groups // n_rows
    return centres[groups] + np.random.default_rng(1).standard_normal((n_rows, n_columns)), groups


def moved(before, after):
    """The rows' mean squared movement over the map's variance, with no alignment."""
    return np.sum((after - before) ** 2) / np.sum((before - before.mean(axis=0)) ** 2)


def agreement(embedding, groups):
    found = KMeans(groups.max() + 1, n_init=3, random_state=0).fit_predict(embedding)
    return adjusted_rand_score(groups, found)


def tsne(*arguments, **options):
    return ManifoldELM(*arguments, **{"layout": "tsne", "random_state": 0} | options)


@pytest.fixture(scope="module")
def earlier():
    return tsne().fit(clusters(600)[0])


def test_clusters_get_tsne_in_more_than_three_dimensions(tmp_path):
    (X, groups), model = clusters(2600), ManifoldELM(6, random_state=0)
    embedding = model.fit(X[:-50]).transform(X)
    assert (model.layout_, embedding.shape) == ("tsne", (2600, 6))
    assert agreement(embedding, groups) > 0.99
    save(model, tmp_path / "model")
    assert_same(load(tmp_path / "model").transform(X[-50:]), embedding[-50:])


def test_the_most_dimensions_keep_clusters_apart_both_ways():
    (X, groups), model = clusters(300, 5, n_columns=70), tsne(64)
    embedding = model.fit_transform(X)
    assert agreement(embedding, groups) == 1
    assert agreement(model.inverse_transform(embedding), groups) == 1


def test_neither_seed_nor_order_changes_a_map_whose_rows_are_all_sampled(earlier, rng):
    X = clusters(600)[0]
    other = tsne(random_state=7).fit(rng.permutation(X))
    assert_same(other.transform(X), earlier.transform(X))


@pytest.mark.slow
def test_a_map_stays_put_when_the_seed_draws_other_landmarks():
    # The start is as steady as the leading principal components, so those must stand out.
    X = clusters(8000)[0] * np.r_[4, 2.5, np.ones(28)]
    first, second = (
        tsne(sample_size=1000, max_landmarks=5200, random_state=seed).fit_transform(X)
        for seed in (0, 1)
    )
    assert procrustes(first, second)[2] < 0.1


@pytest.mark.parametrize("options", [{}, {"standardize": True}], ids=["same", "other projection"])
def test_a_refit_lies_where_the_earlier_map_lay(earlier, options, rng):
    X, groups = clusters(600)
    # More rows of two groups turn the principal components, and so would turn a fresh map.
    more = np.vstack([X, X[groups < 2][:60] + rng.normal(0, 0.7, (60, 30))])
    refitted = tsne(init=earlier, **options).fit(more)
    assert moved(earlier.transform(X), refitted.transform(X)) < 0.02


def test_a_refit_in_more_dimensions_stays_put():
    X = clusters(660)[0]
    earlier = tsne(6).fit(X[np.arange(660) % 11 > 0])
    assert moved(earlier.transform(X), tsne(6, init=earlier).fit_transform(X)) < 0.02


def test_a_refit_gives_a_new_group_its_own_place(earlier):
    X, groups = clusters(650, 13)
    embedding = tsne(init=earlier).fit_transform(X)
    assert agreement(embedding, groups) > 0.99
    assert procrustes(earlier.transform(X[:600]), embedding[:600])[2] < 0.05


def test_a_refitted_sheet_is_moved_rigidly_onto_the_earlier_one():
    X = datasets.s_curve(900, noise=0.01)[0]
    options = {"layout": "ltsa", "n_neighbors": 10, **QUICK}
    # The earlier map saw one end only, so its origin is elsewhere.
    earlier = ManifoldELM(random_state=0, **options).fit(X[X[:, 1] < np.quantile(X[:, 1], 0.9)])
    fresh, refitted = (
        ManifoldELM(init=init, random_state=1, **options).fit_transform(X)
        for init in (None, earlier)
    )
    assert moved(earlier.transform(X), refitted) < 1e-3
    assert_same(pdist(refitted[:100]), pdist(fresh[:100]), 0.02)


@pytest.mark.parametrize(
    ("options", "n_columns", "message"),
    [
        ({}, 29, "init was fitted on 30 columns, but the input has 29"),
        ({"n_components": 3}, 30, "init is a map in 2 dimensions, but n_components=3"),
        ({"metric": "cosine"}, 30, 'init was fitted with metric="euclidean"'),
    ],
)
def test_an_unsuitable_earlier_map_is_refused(earlier, options, n_columns, message):
    with pytest.raises(InputError, match=message):
        tsne(init=earlier, **options).fit(clusters(600)[0][:, :n_columns])
