"""Inputs on which other manifold learners are known to fail."""

import re
import tracemalloc

import dask.array as da
import numpy as np
import pytest
from scipy.sparse.csgraph import connected_components
from sklearn.neighbors import kneighbors_graph

from dmelm import LTSA, ManifoldELM, datasets
from dmelm.engine.running import Capacity, Runner
from dmelm.errors import InputError

from helpers import assert_same, embedded, is_ring_in_order, r2

both = pytest.mark.parametrize("estimator", [LTSA, ManifoldELM])


@both
@pytest.mark.parametrize("n_outliers", [1, 3])
def test_outliers_leave_the_rest_unrolled(estimator, n_outliers):
    X, truth = datasets.s_curve(300)
    outliers = [0, 12, 0] + 0.1 * np.eye(3)[:n_outliers]
    clean = estimator(random_state=0).fit_transform(X)
    embedding, _ = embedded(estimator(random_state=0), np.vstack([X, outliers]))
    assert np.isfinite(embedding).all()
    assert r2(truth, embedding[:300]).min() > r2(truth, clean).min() - 0.005 > 0.95


@both
@pytest.mark.parametrize("jitter", [0, 1e-12])
def test_copies_get_equal_coordinates_and_harm_nothing(estimator, jitter):
    X, truth = datasets.s_curve(500)
    copies = np.repeat(X[:5], 40, axis=0)
    copies += jitter * np.random.default_rng(0).standard_normal(copies.shape)
    embedding, _ = embedded(estimator(random_state=0), np.vstack([X, copies]))
    assert_same(embedding[500:], np.repeat(embedding[:5], 40, axis=0), 1e-8)
    assert r2(truth, embedding[:500]).min() > 0.99


@pytest.mark.parametrize(
    "exact", [LTSA(random_state=0), ManifoldELM(n_landmarks="all", random_state=0)]
)
def test_the_exact_method_says_what_it_set_aside(exact):
    X, _ = datasets.s_curve(300)
    _, warned = embedded(exact, np.vstack([X, X[:7], [[0, 12, 0]]]))
    assert "Repeated rows: 7." in warned
    assert "Outliers: 1." in warned


@both
@pytest.mark.parametrize("n_rows", [500, 4000])
def test_separate_sheets_are_each_unrolled_and_do_not_overlap(estimator, n_rows):
    sheets = [datasets.s_curve(size, random_state=size) for size in (3 * n_rows // 2, n_rows)]
    X = np.vstack([sheets[0][0], sheets[1][0] + [100, 0, 0]])
    embedding, warned = embedded(estimator(random_state=0), X)
    first, second = np.split(embedding, [3 * n_rows // 2])
    assert min(r2(sheets[0][1], first).min(), r2(sheets[1][1], second).min()) > 0.99
    assert (
        (first.max(axis=0) < second.min(axis=0)) | (second.max(axis=0) < first.min(axis=0))
    ).any()
    assert re.search(
        r"2 separate pieces, with (750, 500|6,000, 4,000|(59|60)\.\d%, (39|40)\.\d%)", warned
    )


@pytest.mark.parametrize(("gap", "thread"), [(2.5, 0), (30, 40)], ids=["corners", "thread"])
def test_hinged_sheets_are_separate_pieces(rng, gap, thread):
    grid = np.indices((20, 20)).reshape(2, -1).T + rng.normal(0, 0.02, (400, 2))
    flat = np.c_[grid, np.zeros(400)]
    upright = np.c_[-gap - grid[:, 0], np.zeros(400), -grid[:, 1]]
    line = np.linspace([0, 0, 0], [-gap, 0, 0], thread + 2)[1:-1]
    X = np.vstack([flat, upright, line])
    assert connected_components(kneighbors_graph(X, 8))[0] == 1
    embedding, warned = embedded(LTSA(n_neighbors=8, random_state=0), X)
    assert "2 separate pieces" in warned
    assert min(r2(grid, half).min() for half in np.split(embedding[:800], 2)) > 0.99


def test_what_cannot_fit_in_a_task_is_refused(monkeypatch):
    monkeypatch.setattr(Runner, "capacity", lambda _: Capacity(1e9))
    lazy, _ = datasets.swiss_roll(10**7, chunks=10**6)
    with pytest.raises(InputError, match=r"10,000,000 rows needs about .* 1\.0 GB is at hand"):
        LTSA().fit(lazy)


@both
@pytest.mark.parametrize("n_rows", [400, 3000])
def test_a_flat_plane_gives_a_centred_affine_image(estimator, n_rows):
    X, truth = datasets.plane(n_rows, n_features=5)
    embedding, warned = embedded(estimator(random_state=0), X + 3)
    assert r2(truth, embedding).min() > 1 - 1e-6
    np.testing.assert_allclose(embedding.mean(axis=0), 0, atol=1e-8)
    assert warned == ""


@both
@pytest.mark.parametrize("n_rows", [300, 4000])
def test_a_ring_in_two_dimensions_keeps_its_order(estimator, n_rows):
    angles = np.linspace(0, 2 * np.pi, n_rows, endpoint=False)
    X = np.column_stack([np.cos(angles), np.sin(angles), np.zeros(n_rows)])
    embedding, warned = embedded(estimator(random_state=0), X)
    assert is_ring_in_order(embedding)
    assert warned == ""


@pytest.mark.parametrize(("n_rows", "seed"), [(200, 0), (600, 0), (2000, 1), (4000, 0)])
def test_a_ring_in_one_dimension_warns_that_it_does_not_fit(n_rows, seed):
    X, _ = datasets.ring(n_rows, random_state=seed)
    _, warned = embedded(ManifoldELM(1, random_state=0), X)
    assert "does not look like a manifold of dimension 1" in warned


@pytest.mark.parametrize("n_rows", [2000, 10_000])
@pytest.mark.parametrize("is_bent", [False, True])
def test_a_thin_strip_gives_both_coordinates_or_a_warning(n_rows, is_bent):
    X, truth = datasets.plane(n_rows, sides=(1000, 1))
    if is_bent:
        X = np.column_stack([300 * np.cos(X[:, 0] / 300), 300 * np.sin(X[:, 0] / 300), X[:, 1]])
    embedding, warned = embedded(ManifoldELM(random_state=0), X)
    assert r2(truth, embedding).min() > 0.99 or "thinner than" in warned


@both
def test_impossible_sizes_are_refused_with_the_true_limit(estimator):
    X = np.random.default_rng(0).random((50, 10))
    with pytest.raises(InputError, match="n_neighbors=5 cannot span 7 dimensions; use at least 8"):
        estimator(7, n_neighbors=5).fit(X)
    with pytest.raises(InputError, match="too many for 3 rows; use at most 2"):
        estimator(2, n_neighbors=3).fit(X[:3])
    with pytest.raises(InputError, match="distinct rows"):
        estimator().fit(np.ones((50, 3)))


@both
@pytest.mark.parametrize(
    ("n_rows", "sides", "n_features", "n_neighbors"),
    [(20_000, (1,) * 9, 10, 14), (2000, (2, 1), 2000, 100)],
    ids=["20,000 rows into 9", "2,000 x 2,000"],
)
def test_no_array_is_n_by_n_or_n_by_k_by_d(estimator, n_rows, sides, n_features, n_neighbors):
    X, truth = datasets.plane(n_rows, sides=sides, n_features=n_features)
    model = estimator(len(sides), n_neighbors=n_neighbors, random_state=0)
    tracemalloc.start()
    embedding, _ = embedded(model, X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    # Either forbidden array would take 3.2 GB, or 400 MB at one byte a value.
    assert peak < 400e6
    assert r2(truth, embedding).min() > 0.99


def test_transform_is_a_function_of_one_row(roll_model):
    X, _ = datasets.swiss_roll(50, random_state=7)
    together = roll_model.transform(X)
    assert_same(together, np.vstack([roll_model.transform(row[None]) for row in X]), 1e-9)
    assert_same(together, roll_model.transform(X[::-1])[::-1], 1e-9)
    assert_same(together, roll_model.transform(da.from_array(X, chunks=(7, 2))), 1e-9)


@pytest.mark.parametrize("factor", [1e-6, 1e6])
def test_scaled_data_gives_the_same_picture_scaled(roll, roll_model, factor):
    X = roll[0]
    scaled = ManifoldELM(random_state=0).fit_transform(X * factor)
    assert_same(roll_model.transform(X), scaled / factor, 1e-5)
    exact = LTSA(random_state=0)
    assert_same(exact.fit_transform(X[:1500]), exact.fit_transform(X[:1500] * factor), 1e-5)
