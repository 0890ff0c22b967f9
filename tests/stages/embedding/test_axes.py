"""Principal axes and variable columns from all rows, against NumPy on the whole matrix."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from scipy.linalg import subspace_angles

from dmelm import ManifoldELM, load, save
from dmelm.engine.rows import as_rows
from dmelm.errors import InputError
from dmelm.kernels.embedding import axes as axes_kernels
from dmelm.stages.embedding import spec as specs
from dmelm.stages.embedding.axes import find_axes
from dmelm.stages.embedding.sample import draw_sample
from dmelm.stages.embedding.spec import ManifoldSpec
from dmelm.storage.work import WorkStore

from helpers import assert_same, counting, embedded, ragged


def axes_of(data, size=100, **settings):
    rows, spec, store = as_rows(data, keep_sparse=True), ManifoldSpec(**settings), WorkStore()
    found = find_axes(rows, draw_sample(rows, size, spec, store), spec, spec.most_axes(), store)
    return rows.runner.fetch(found.value)[0]


def counts(rng, n_rows, n_columns, depth, n_groups=4):
    """Poisson counts in groups, and the columns whose rates differ between the groups."""
    rates = np.tile(rng.lognormal(0, 1.5, n_columns), (n_groups, 1))
    marked = rng.choice(np.flatnonzero(rates[0] > 1), (n_groups, 15), replace=False)
    np.put_along_axis(rates, marked, 8 * np.take_along_axis(rates, marked, 1), 1)
    groups = rng.integers(n_groups, size=n_rows)
    return rng.poisson(depth * rates[groups] / rates[0].sum()), groups, marked.ravel()


def log_normalised(X):
    return np.log1p(1e4 * X / X.sum(axis=1, keepdims=True))


@pytest.fixture(params=["covariance", "randomised"])
def method(request, monkeypatch):
    if request.param == "randomised":
        monkeypatch.setattr(axes_kernels, "MAX_COVARIANCE_COLUMNS", 20)
    return request.param


@pytest.mark.parametrize("settings", [{}, {"standardize": True}, {"cosine": True}])
def test_axes_are_those_of_all_rows_for_any_blocks_sparse_or_dense(rng, method, settings):
    X = counts(rng, 900, 200, 300)[0] * rng.lognormal(size=200)
    found = axes_of(X, n_principal=10, **settings)
    scaled = X / np.linalg.norm(X, axis=1, keepdims=True) if "cosine" in settings else X
    if "standardize" in settings:
        scaled = X / np.where(X.any(axis=0), X.std(axis=0), 1)
    _, roots, truth = np.linalg.svd(scaled - scaled.mean(axis=0), full_matrices=False)
    tolerance = 1e-5 if method == "covariance" else 0.05
    np.testing.assert_allclose(found.variances[:3], roots[:3] ** 2 / len(X), rtol=tolerance)
    assert subspace_angles(found.projection.axes[:, :3], truth[:3].T).max() < 2 * tolerance
    for other in (ragged(X), sparse.csr_array(X)):
        projection = axes_of(other, n_principal=10, **settings).projection
        np.testing.assert_allclose(projection.axes, found.projection.axes, rtol=0, atol=1e-15)


def test_a_group_that_the_sample_lacks_gets_an_axis(rng, method):
    X = rng.standard_normal((5000, 80)) + 1e6
    drawn = draw_sample(as_rows(X), 100, ManifoldSpec(), WorkStore()).sample.value.compute()
    X[np.setdiff1d(np.arange(5000), drawn.positions)[:25], 7] += 60
    assert abs(axes_of(X, n_principal=5).projection.axes[7, 0]) > 0.99


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
@pytest.mark.parametrize("standardize", [False, True])
def test_a_wild_value_outside_the_sample_is_named_and_takes_no_axis(rng, form, standardize):
    X = rng.poisson(0.4, (3000, 70)) + np.r_[5.0, np.zeros(69)]
    clean = axes_of(np.delete(X, 1234, axis=0), standardize=standardize)
    X[1234, 9] = 1e9
    found = axes_of(form(X), standardize=standardize)
    assert (found.outliers.positions.tolist(), found.outliers.columns.tolist()) == ([1234], [9])
    np.testing.assert_allclose(found.variances, clean.variances, rtol=1e-5)


def test_a_flat_input_has_no_axes_of_rounding(rng, method):
    X = rng.standard_normal((600, 3)) @ rng.standard_normal((3, 300)) + 50
    assert axes_of(X).truncated(2, denoise=False).width == 3


@pytest.mark.parametrize("transform", [np.asarray, log_normalised])
def test_variable_genes_are_the_planted_ones_and_not_the_largest(rng, transform):
    X, _, marked = counts(rng, 800, 1500, 700)
    X = sparse.csr_array(transform(X))
    assert np.isin(marked, axes_of(X, max_features=100).projection.columns).mean() > 0.9
    assert np.isin(marked, np.argsort(-X.toarray().var(axis=0))[:100]).mean() < 0.9


def test_auto_keeps_2000_genes_all_words_of_short_texts_and_all_pixels(rng):
    def chosen(X):
        rows, spec = as_rows(X, keep_sparse=True), ManifoldSpec()
        drawn = draw_sample(rows, 100, spec, WorkStore())
        settings = axes_kernels.AxesSettings(5, False, False, None, None, 0)
        sample, sums = rows.runner.fetch(drawn.sample.value, drawn.column_sums)
        return axes_kernels.first_measuring(sample, sums, settings).columns

    assert len(chosen(sparse.csr_array(log_normalised(counts(rng, 300, 5000, 1500)[0])))) == 2000
    texts, pixels = counts(rng, 600, 5000, 30)[0], 255 * (rng.random((200, 5000)) < 0.2)
    np.testing.assert_array_equal(chosen(sparse.csr_array(texts)), np.flatnonzero(texts.any(0)))
    assert len(chosen(pixels)) == 5000
    assert chosen(rng.random((100, 5000))) is None


@pytest.mark.parametrize("has_batches", [False, True])
def test_sparse_and_dense_rows_give_the_same_model(rng, monkeypatch, tmp_path, has_batches):
    # So few values make these rows "very wide": most of the sample is held only as points.
    monkeypatch.setattr(specs, "MAX_WHOLE_VALUES", 1000)
    monkeypatch.setattr(specs, "WHOLE_ROWS", 150)
    X, groups, _ = counts(rng, 500, 600, 400)
    X, batch = log_normalised(X), np.arange(500) % 2 if has_batches else None
    settings = {"layout": "tsne", "max_features": 120, "n_principal": 12, "clusters": True}
    full = ManifoldELM(random_state=0, **settings).fit(X, batch=batch)
    thin = sparse.csr_array(X)
    lazy = da.from_array(sparse.csr_matrix(X), chunks=(77, -1))
    save(ManifoldELM(random_state=0, **settings).fit(lazy, batch=batch), tmp_path / "model")
    model = load(tmp_path / "model")
    assert (model.max_features_, model.n_principal_, model.sample_size_) == (120, 12, 500)
    assert_same(placed := full.transform(X, batch), model.transform(thin, batch))
    assert_same(full.score_samples(X, batch), model.score_samples(thin, batch), 1e-4)
    assert_same(full.inverse_transform(placed), model.inverse_transform(placed))
    clusters = model.predict(thin, batch=batch)
    np.testing.assert_array_equal(clusters, full.predict(X, batch=batch))
    assert len(set(zip(groups, clusters, strict=True))) == 4


def test_a_row_that_differs_only_in_columns_left_out_is_not_trusted(rng):
    X = log_normalised(counts(rng, 400, 300, 400)[0])
    model = ManifoldELM(layout="tsne", max_features=60, random_state=0)
    embedded(model, sparse.csr_array(X))
    left_out = np.ptp(model.landmarks_, axis=0) == 0
    assert left_out.sum() == 240
    foreign = sparse.csr_array(X[:20] + 5 * left_out)
    assert_same(model.transform(X[:20]), model.transform(foreign))
    assert model.score_samples(foreign).max() == 0


def test_batches_and_landmarks_read_the_projected_rows(rng):
    lazy, reads = counting(log_normalised(counts(rng, 600, 120, 400)[0]), 200)
    model = ManifoldELM(layout="tsne", sample_size=300, clusters=True, random_state=0)
    model.fit(lazy, batch=np.arange(600) % 3)
    # The sample, the covariance and the projection.
    assert len(reads) == 3 * 600


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_principal": 1}, "n_principal=1 cannot span 2 dimensions; use at least 2"),
        ({"max_features": 0}, "max_features=0 must be a whole number of at least 1"),
        ({"n_principal": 501}, "past the limit of 500"),
        ({"max_features": 3, "n_landmarks": "all"}, "projects nothing"),
    ],
)
def test_limits_that_cannot_work_are_refused(rng, settings, message):
    with pytest.raises(InputError, match=message):
        ManifoldELM(**settings).fit(rng.random((50, 5)))


@pytest.mark.parametrize("dtype", [bool, np.uint8, np.float32])
def test_few_rows_and_few_used_columns_of_any_type(rng, dtype):
    X = np.zeros((40, 6000), dtype)
    X[:, :12] = rng.random((40, 12)) < 0.4
    X[0] = 0
    thin, full = (
        embedded(ManifoldELM(layout="tsne", random_state=0), form(X))[0]
        for form in (sparse.csr_array, np.asarray)
    )
    assert_same(thin, full)
    with pytest.raises(InputError, match="distinct rows"):
        ManifoldELM().fit(sparse.csr_array(X.shape, dtype=dtype))
