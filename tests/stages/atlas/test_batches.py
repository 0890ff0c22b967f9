import dask.array as da
import numpy as np
import pytest
from scipy import sparse

import dmelm
from dmelm import ManifoldELM
from dmelm.engine.running import watching
from dmelm.errors import InputError
from dmelm.estimators.base import fitted_record
from dmelm.notices import Notice
from dmelm.stages.atlas import batches
from dmelm.stages.atlas.applying import corrected

from helpers import counting, ragged

# A few landmarks of one layout make a fit quick, and the correction comes before them.
QUICK = {"layout": "tsne", "n_landmarks": 60, "random_state": 0}


def cells(batch, seed=0):
    """Rows of 4 types in 10 columns, with a shift for each batch; and their types."""
    fixed, rng = np.random.default_rng(0), np.random.default_rng(seed)
    centres, shifts = fixed.normal(0, 4, (4, 10)), fixed.normal(0, 1.2, (400, 10))
    types = np.arange(len(batch)) % 4
    return centres[types] + shifts[batch] + 0.5 * rng.normal(size=(len(batch), 10)), types


def distance_from_type(points, types):
    means = np.array([np.median(points[types == code], axis=0) for code in range(4)])
    return np.linalg.norm(points - means[types], axis=1)


@pytest.fixture(scope="module")
def atlas():
    batch = np.repeat([0, 1, 2], 200)
    X, types = cells(batch)
    return ManifoldELM(clusters=True, **QUICK).fit(X, batch=batch), X, batch, types


@pytest.fixture
def few_gathered(monkeypatch):
    """Makes a small input take the pass that sums over all rows."""
    monkeypatch.setattr(batches, "GATHERED_ROWS", 400)


def test_a_known_batch_is_corrected_row_by_row_under_any_spelling(atlas):
    model, X, batch, _ = atlas
    expected = model.transform(X, batch)
    for spelled in (batch.astype(float), batch.astype(str), [f"{code}.0" for code in batch]):
        np.testing.assert_allclose(model.transform(X, spelled), expected)
    np.testing.assert_allclose(model.transform(X[-1:], batch=2.0), expected[-1:], atol=1e-6)
    np.testing.assert_allclose(model.transform(sparse.csr_array(X), batch), expected, atol=1e-6)
    lazy = model.transform(ragged(X), da.from_array(batch, 77))
    np.testing.assert_allclose(lazy.compute(), expected, atol=1e-6)


def test_new_batches_land_on_the_frozen_atlas(atlas, tmp_path):
    model, X, batch, types = atlas
    names = np.repeat([1, 7, 8], 80)
    fresh, fresh_types = cells(names, seed=1)
    manifold = fitted_record(model)
    both = np.vstack([corrected(manifold, X, batch), corrected(manifold, fresh, names)])
    assert distance_from_type(both, np.r_[types, fresh_types])[600:].mean() < 1.8
    assert manifold.correction.names == ("0", "1", "2")
    dmelm.save(model, tmp_path / "model.zarr")
    loaded = dmelm.load(tmp_path / "model.zarr")
    np.testing.assert_array_equal(loaded.transform(fresh, names), model.transform(fresh, names))
    expected = model.predict(X, batch=batch)[fresh_types]
    np.testing.assert_array_equal(loaded.predict(fresh, batch=names), expected)


def test_rows_that_name_no_batch_are_one_new_batch(atlas):
    model, fresh = atlas[0], cells(np.full(80, 7), seed=1)[0]
    with pytest.warns(Notice, match="one new batch"):
        np.testing.assert_allclose(model.transform(fresh), model.transform(fresh, batch="later"))


def test_the_inverse_and_the_landmarks_are_in_the_inputs_columns(atlas):
    model, X, batch, types = atlas
    restored = model.inverse_transform(model.transform(X, batch))
    for code in range(4):
        gap = restored[types == code].mean(axis=0) - X[types == code].mean(axis=0)
        assert np.linalg.norm(gap) < 0.5
    placed = fitted_record(model).input_embedder(model.landmarks_)
    np.testing.assert_allclose(placed, model.landmark_embedding_, atol=0.05)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (["a"] * 599, "each of 600 rows"),
        (["a"] * 17 + [None] + ["b"] * 582, "row 17 .* has none"),
        (["a"] * 18 + [np.nan] + ["b"] * 581, "row 18 .* has none"),
        (np.r_[np.ones(599), np.nan], "row 599 .* has none"),
        (np.ma.masked_equal(np.arange(600) // 300 + (np.arange(600) == 5) * 9, 9), "row 5 "),
    ],
)
def test_a_bad_batch_column_is_named(atlas, batch, message):
    model, X = atlas[:2]
    with pytest.raises(InputError, match=message):
        ManifoldELM(**QUICK).fit(X, batch=batch)
    with pytest.raises(InputError, match=message):
        model.transform(X, batch)


def test_an_id_is_no_batch_column():
    with pytest.raises(InputError, match="at most 1,000 batches"):
        ManifoldELM(**QUICK).fit(cells(np.zeros(1200, int))[0], batch=np.arange(1200))


def test_a_row_that_is_left_out_needs_no_batch(atlas):
    _, X, batch, _ = atlas
    X, batch = np.ma.array(X, copy=True), batch.astype(float)
    X[3], batch[3] = np.ma.masked, np.nan
    placed = ManifoldELM(**QUICK).fit_transform(X, batch=batch)
    assert np.flatnonzero(np.isnan(placed[:, 0])).tolist() == [3]
    batch[9] = np.nan
    with pytest.raises(InputError, match="row 9 "):
        ManifoldELM(**QUICK).fit(X, batch=batch)


def test_hundreds_of_batches_that_the_sample_misses_and_one_of_a_single_row():
    batch = np.r_[np.zeros(1000, int), np.repeat(np.arange(1, 201), 20), 201]
    X, types = cells(batch)
    model = ManifoldELM(sample_size=150, **QUICK).fit(X, batch=batch)
    after = distance_from_type(corrected(fitted_record(model), X, batch), types)
    # The noise alone leaves 1.55, and a batch's shift is 3.7 long.
    assert after[1000:].mean() < 1.7
    assert after[-1] < distance_from_type(X, types)[-1]


@pytest.mark.slow
def test_blocks_and_workers_change_nothing(few_gathered, client):
    batch = np.repeat([0, 1], [900, 100])
    X = cells(batch)[0]
    settings = {"sample_size": 300, "clusters": True, **QUICK}
    expected = ManifoldELM(**settings).fit(X, batch=batch)
    found = ManifoldELM(**settings).fit(ragged(X), batch=da.from_array(batch, 333))
    np.testing.assert_allclose(found.transform(X, batch), expected.transform(X, batch), atol=1e-6)
    np.testing.assert_array_equal(found.predict(X, batch=batch), expected.predict(X, batch=batch))


def test_a_fit_reads_the_rows_once_more_and_resumes_from_its_store(few_gathered, tmp_path):
    batch = np.repeat([0, 1], [900, 100])
    X = cells(batch)[0]
    lazy, reads = counting(X, 250)
    model = ManifoldELM(sample_size=300, clusters=True, store=tmp_path / "work", **QUICK)
    expected = model.fit(lazy, batch=batch).transform(X, batch)
    assert len(reads) == 2 * len(X)
    stages = []
    with watching(stages.append):
        np.testing.assert_array_equal(model.fit(lazy, batch=batch).transform(X, batch), expected)
    assert [stage.reused for stage in stages if stage.stage == "clusters"][-1] == 1
    # Other batches of the same rows must not meet the stored offsets.
    assert fitted_record(model.fit(X, batch=batch[::-1])).correction.counts.tolist() == [900, 100]
    assert not np.allclose(model.transform(X, batch), expected)
