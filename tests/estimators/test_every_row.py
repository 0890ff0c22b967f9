"""What a sample misses and the passes over every row find: rare groups and long sheets."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from scipy.spatial import KDTree
from scipy.spatial.distance import pdist
from sklearn.metrics import silhouette_score

from dmelm import ManifoldELM, load, save
from dmelm.engine.running import Capacity, Runner, watching
from dmelm.errors import InputError

from helpers import assert_same, counting, embedded, r2, ragged

N_COMMON, N_RARE = 12, 3


def grouped(groups, seed=0):
    """Rows of 20 columns, in clusters of different widths that are the same for every seed."""
    shapes = np.random.default_rng(0)
    centres, widths = shapes.normal(0, 4, (60, 20)), shapes.uniform(0.5, 1.5, (60, 1))
    noise = np.random.default_rng(seed + 1).standard_normal((len(groups), 20))
    return centres[groups] + widths[groups] * noise


def purity(embedding, groups, group):
    neighbors = KDTree(embedding).query(embedding[groups == group], 11)[1][:, 1:]
    return np.mean(groups[neighbors] == group)


def small_budget(**options):
    return ManifoldELM(**{"sample_size": 3000, "max_landmarks": 3000, "random_state": 0} | options)


@pytest.fixture(scope="module")
def atlas():
    """Each rare group has 30 rows of 60,000, so the sample holds one or two."""
    rng = np.random.default_rng(0)
    rare = np.repeat(N_COMMON + np.arange(N_RARE), 30)
    groups = rng.permutation(np.r_[rng.integers(N_COMMON, size=60_000), rare])
    X, model = grouped(groups), small_budget()
    return X, groups, model, embedded(model, X)[0]


def long_roll(n_rows, seed):
    rng = np.random.default_rng(seed)
    turn = np.pi * np.sqrt(rng.uniform(1.5**2, 11.5**2, n_rows))
    height = rng.uniform(0, 100, n_rows)
    X = np.c_[turn * np.cos(turn), height, turn * np.sin(turn)] + rng.normal(0, 0.2, (n_rows, 3))
    return X, np.c_[(turn * np.hypot(1, turn) + np.arcsinh(turn)) / 2, height]


@pytest.fixture(scope="module")
def sheet():
    X, model = long_roll(100_000, seed=0)[0], ManifoldELM(random_state=0)
    return X, model, embedded(model, X)[1]


def test_groups_too_rare_for_the_sample_keep_their_own_neighbours(atlas):
    _, groups, model, embedding = atlas
    assert (model.layout_, model.n_landmarks_ <= 3000) == ("tsne", True)
    assert min(purity(embedding, groups, group) for group in range(N_COMMON + N_RARE)) > 0.95


def test_trust_is_alike_in_every_known_group_and_low_in_an_unseen_one(atlas):
    model = atlas[2]
    doubted = [
        np.mean(model.score_samples(grouped(np.full(300, group), seed=5)) < 0.05)
        for group in range(N_COMMON + N_RARE + 1)
    ]
    assert max(doubted[:-1]) < 0.25
    assert doubted[-1] > 0.95


def test_clusters_are_known_early_and_take_two_passes(atlas):
    lazy, reads = counting(atlas[0], 7001)
    stages = []
    with watching(lambda progress: stages.append(progress.stage)):
        model = small_budget().fit(lazy)
    assert len(reads) == 2 * len(lazy)
    assert "members" not in stages
    assert_same(model.transform(atlas[0]), atlas[3])


def test_clusters_are_the_same_on_workers(atlas, client):
    assert_same(embedded(small_budget(), ragged(atlas[0]))[0].compute(), atlas[3])


@pytest.mark.parametrize("stopped_in", ["gather", "neighbors", "layouts"])
def test_a_stopped_fit_goes_on_from_its_store(atlas, tmp_path, stopped_in):
    def stop(progress):
        if progress.stage == stopped_in and progress.finished:
            raise KeyboardInterrupt

    with watching(stop), pytest.raises(KeyboardInterrupt):
        small_budget(store=tmp_path).fit(atlas[0])
    reused = set()
    with watching(lambda progress: progress.reused and reused.add(progress.stage)):
        assert_same(embedded(small_budget(store=tmp_path), atlas[0])[0], atlas[3])
    assert ("regions" if stopped_in == "gather" else stopped_in) in reused


def test_small_workers_get_fewer_landmarks_and_a_warning(atlas, monkeypatch):
    monkeypatch.setattr(Runner, "capacity", lambda _: Capacity(460e6))
    model = small_budget(max_landmarks=50_000)
    assert "memory holds only 3,125 landmarks" in embedded(model, atlas[0])[1]
    assert model.n_landmarks_ <= 3125


def test_a_roll_of_five_turns_unrolls_without_a_warning(sheet):
    _, model, warned = sheet
    fresh, truth = long_roll(5000, seed=1)
    assert (model.layout_, warned) == ("ltsa", "")
    assert r2(truth, placed := model.transform(fresh)).min() > 0.995
    assert np.ptp(placed, axis=0) == pytest.approx(np.ptp(truth, axis=0), rel=0.05)
    assert np.linalg.norm(model.inverse_transform(placed) - fresh, axis=1).mean() < 0.3
    assert np.mean(model.score_samples(fresh) < 0.05) < 0.1
    assert model.score_samples(fresh * [1.08, 1, 1.08]).mean() < 0.05


@pytest.mark.slow
def test_a_long_sheet_is_the_same_on_workers(sheet, client):
    X, model, _ = sheet
    assert_same(ManifoldELM(random_state=0).fit(ragged(X)).transform(X), model.transform(X))


def test_local_maps_are_stored_whole(atlas, sheet, tmp_path):
    for X, model in ((atlas[0][:500], atlas[2]), (sheet[0][:500], sheet[1])):
        save(model, tmp_path / model.layout_)
        loaded, placed = load(tmp_path / model.layout_), model.transform(X)
        np.testing.assert_array_equal(loaded.transform(X), placed)
        np.testing.assert_array_equal(loaded.score_samples(X), model.score_samples(X))
        assert_same(loaded.inverse_transform(placed), model.inverse_transform(placed))
        assert_same(placed[7:8], model.transform(X[7:8]), 1e-9)


@pytest.mark.parametrize("n_rows", [900, 6000])
def test_many_separate_clusters_are_laid_out_as_clusters(n_rows):
    groups, model = np.arange(n_rows) % 45, ManifoldELM(random_state=0)
    embedding, _ = embedded(model, grouped(groups))
    assert model.layout_ == "tsne"
    assert min(purity(embedding, groups, group) for group in range(45)) > 0.99


def test_lone_outliers_leave_the_picture_as_it_was(atlas, rng):
    X, groups, _, clean = atlas
    strays = rng.standard_normal((20, 20)) * np.geomspace(20, 1e6, 20)[:, None]
    embedding, _ = embedded(small_budget(), np.vstack([X, strays]))
    assert np.ptp(embedding, axis=0).max() < 1.5 * np.ptp(clean, axis=0).max()
    assert min(purity(embedding[: len(X)], groups, g) for g in range(N_COMMON + N_RARE)) > 0.9


def test_the_cosine_sees_only_directions(rng):
    groups = np.arange(3000) % 10
    X, lengths = grouped(groups), np.exp(rng.normal(0, 3, (3000, 1)))
    model = ManifoldELM(metric="cosine", random_state=0)
    embedding, _ = embedded(model, X * lengths)
    assert min(purity(embedding, groups, group) for group in range(10)) > 0.99
    assert_same(model.transform(X), embedding, 1e-3)
    assert np.isfinite(model.transform(np.zeros((1, 20)))).all()


@pytest.mark.parametrize("metric", ["euclidean", "cosine"])
def test_sparse_counts_are_never_made_dense(rng, monkeypatch, metric):
    groups = np.arange(3000) % 8
    words = 40 * groups[:, None] + rng.integers(40, size=(3000, 30))
    words[:, :3] = rng.integers(30_000, size=(3000, 3))
    entries = (np.ones(words.size, np.float32), (np.arange(words.size) // 30, words.ravel()))
    counts, densify, sizes = sparse.csr_array(entries, (3000, 30_000)), sparse.csr_array.toarray, []
    monkeypatch.setattr(
        sparse.csr_array, "toarray", lambda block: sizes.append(block.shape) or densify(block)
    )
    model = ManifoldELM(metric=metric, random_state=0)
    embedding, _ = embedded(model, counts)
    assert max(np.prod(sizes, axis=1)) < 0.02 * np.prod(counts.shape)
    assert min(purity(embedding, groups, group) for group in range(8)) > 0.99
    assert_same(model.transform(counts[:20].toarray()), embedding[:20], 1e-3)


@pytest.fixture(scope="module")
def overlapping():
    groups = np.arange(3000) % 3
    return 3.4 * np.eye(20)[groups] + np.random.default_rng(0).normal(size=(3000, 20)), groups


def test_a_tenth_of_the_labels_part_the_classes_however_gaps_are_written(overlapping):
    X, groups = overlapping
    is_known, words = np.arange(3000) % 10 == 0, np.array(["ant", "bee", "cat"], object)[groups]
    plain, _ = embedded(ManifoldELM(layout="tsne", random_state=0), X)
    ignored, *guided = [
        ManifoldELM(layout="tsne", label_weight=weight, random_state=0).fit_transform(X, y)
        for weight, y in (
            (0, groups),
            (0.5, np.where(is_known, groups, -1)),
            (0.5, da.from_array(np.where(is_known, groups, np.nan), chunks=700)),
            (0.5, np.where(is_known, words, None)),
        )
    ]
    np.testing.assert_array_equal(ignored, plain)
    for embedding in guided:
        assert silhouette_score(embedding, groups) > silhouette_score(plain, groups) + 0.1


@pytest.mark.parametrize(
    ("options", "labels", "cause"),
    [
        ({"label_weight": 0.5}, None, "needs y"),
        ({"label_weight": 0.5}, np.arange(5), "each of 3,000 rows"),
        ({"label_weight": 0.5}, np.arange(3000) / 7, "not fractions"),
        ({"label_weight": 0.5}, np.arange(3000), "the limit is 1,000"),
        ({"label_weight": 0.5, "layout": "ltsa"}, np.arange(3000) % 2, "cannot guide"),
        ({"label_weight": 2}, None, "from 0 to 1"),
        ({"metric": "manhattan"}, None, "cosine"),
        ({"max_landmarks": 10**9}, None, "past the limit"),
    ],
)
def test_settings_that_cannot_work_are_refused(overlapping, options, labels, cause):
    with pytest.raises(InputError, match=cause):
        ManifoldELM(**options).fit(overlapping[0], labels)


@pytest.mark.parametrize("n_points", [5, 7, 30, 100])
def test_one_hot_rows_are_that_many_points_on_the_datas_scale(n_points):
    X = np.eye(n_points)[np.arange(700) % n_points]
    embedding, _ = embedded(ManifoldELM(random_state=0), X)
    assert_same(embedding, embedding[np.arange(700) % n_points])
    gaps = pdist(embedding[:n_points])
    # The points are all equally far apart, so chance decides which two come closest.
    assert 3 / n_points**2 < gaps.min() < gaps.max() < 2.5 * np.sqrt(2)


@pytest.mark.parametrize("layout", ["auto", "ltsa", "tsne"])
@pytest.mark.parametrize(("cell", "dtype"), [(3.4e38, "f4"), (-1e300, "f8"), (99999, "f8")])
def test_one_wild_cell_is_named_and_the_other_rows_are_laid_out(rng, layout, cell, dtype):
    truth = rng.uniform(size=(200, 2))
    X = (truth @ np.linalg.qr(rng.standard_normal((5, 2)))[0].T).astype(dtype)
    X[17, 3] = cell
    embedding, warned = embedded(ManifoldELM(layout=layout, random_state=0), X)
    assert "row 17 " in warned
    assert np.isfinite(embedding).all()
    others = np.arange(200) != 17
    assert r2(truth[others], embedding[others]).min() > (0.8 if layout == "tsne" else 0.99)
