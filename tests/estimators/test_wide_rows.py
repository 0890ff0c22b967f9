"""Predictors of wide, mostly zero rows, beside scikit-learn's linear models."""

import dask.array as da
import numpy as np
import pytest
from scipy import sparse
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import Ridge, RidgeCV
from sklearn.svm import LinearSVC

import dmelm
from dmelm.errors import InputError
from dmelm.kernels.prediction import wide_columns, wide_components, wide_solver
from dmelm.kernels.ridge import validation_part
from dmelm.stages.prediction import wide

N_WORDS, N_TRAINING = 1500, 600
QUICK = {"n_hidden": 32, "random_state": 0}
TRAIN, TEST = slice(N_TRAINING), slice(N_TRAINING, None)


def made_texts(n_rows=1600, n_topics=4, seed=0):
    """Return word counts and topics. Words follow Zipf's law, and each topic favours some."""
    rng = np.random.default_rng(seed)
    rates = np.exp(0.9 * rng.normal(size=(n_topics, N_WORDS))) / np.arange(30, N_WORDS + 30)
    topics = rng.integers(n_topics, size=n_rows)
    counts = rng.poisson(15 * (rates / rates.sum(axis=1, keepdims=True))[topics])
    return sparse.csr_array(counts), topics


COUNTS, TOPICS = made_texts()
TEXTS = sparse.csr_array(TfidfTransformer().fit_transform(COUNTS))
EFFECTS = np.random.default_rng(1).normal(size=N_WORDS)
VALUES = 50 + COUNTS @ EFFECTS + np.random.default_rng(2).normal(size=len(TOPICS))


@pytest.fixture(autouse=True)
def few_axis_columns(monkeypatch):
    monkeypatch.setattr(wide_components, "AXIS_COLUMNS", 128)


@pytest.fixture(scope="module")
def svm_accuracy():
    rows = sparse.csr_matrix(TEXTS.toarray())
    return LinearSVC().fit(rows[TRAIN], TOPICS[TRAIN]).score(rows[TEST], TOPICS[TEST])


@pytest.mark.parametrize("has_margins", [False, True])
def test_the_solver_finds_ridge_and_a_linear_svm(monkeypatch, rng, has_margins):
    monkeypatch.setattr(wide_solver, "TOLERANCE", 1e-14)
    monkeypatch.setattr(wide_solver, "MARGIN_DTYPE", np.float64)
    monkeypatch.setattr(wide_solver, "MAX_MARGIN_STEPS", 200)
    rows, signs, weights = TEXTS[:200], 2.0 * (TOPICS[:200] == 0) - 1, rng.random(200)
    zeros = np.zeros((N_WORDS, 1))
    problem = wide_solver.LinearProblem(rows, signs[:, None], has_margins, zeros)
    found = problem.solve(weights, np.full(N_WORDS, 0.5), zeros)
    peer = LinearSVC(C=1) if has_margins else Ridge(0.5)
    peer.set_params(fit_intercept=False, tol=1e-10).fit(rows.toarray(), signs, weights)
    np.testing.assert_allclose(found.ravel(), peer.coef_.ravel(), atol=1e-5)


@pytest.mark.parametrize(
    "model",
    [
        dmelm.ELMClassifier(**QUICK),
        dmelm.HFSRClassifier(**QUICK),
        dmelm.LLMClassifier([dmelm.KernelLayer(32)], random_state=0),
        dmelm.EnsembleClassifier(dmelm.ELMClassifier(32, scale=0.5), n_members=2, random_state=0),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_classifier_of_texts_stands_beside_a_linear_svm(model, svm_accuracy):
    assert (
        model.fit(TEXTS[TRAIN], TOPICS[TRAIN]).score(TEXTS[TEST], TOPICS[TEST])
        > svm_accuracy - 0.03
    )


def test_a_regressor_stands_beside_ridge_and_names_the_words_that_matter():
    model = dmelm.HFSRRegressor(**QUICK).fit(COUNTS[TRAIN], VALUES[TRAIN])
    peer = RidgeCV().fit(COUNTS[TRAIN].toarray(), VALUES[TRAIN])
    assert model.score(COUNTS[TEST], VALUES[TEST]) > peer.score(COUNTS[TEST], VALUES[TEST]) - 0.03
    truth = EFFECTS**2 * COUNTS.toarray().var(axis=0)
    assert np.corrcoef(model.feature_importances_, truth)[0, 1] > 0.8
    low, high = model.predict_interval(COUNTS[TEST]).T
    assert 0.85 < np.mean((low < VALUES[TEST]) & (VALUES[TEST] < high)) < 0.96


@pytest.mark.parametrize("n_columns", [40, N_WORDS])
@pytest.mark.parametrize("kind", ["ELMRegressor", "HFSRClassifier", "Classifier", "Regressor"])
def test_sparse_rows_and_the_same_rows_dense_give_one_model(tmp_path, kind, n_columns):
    rows, y = TEXTS[:200, :n_columns], (VALUES if "Regressor" in kind else TOPICS)[:200]
    settings = {"random_state": 0} if kind in ("Classifier", "Regressor") else QUICK
    thin, full = (getattr(dmelm, kind)(**settings).fit(X, y) for X in (rows, rows.toarray()))
    dmelm.save(thin, tmp_path / "model")
    method, new = "predict" if "Regressor" in kind else "predict_proba", TEXTS[TEST, :n_columns]
    expected = getattr(full, method)(new.toarray())
    for model in (thin, full, dmelm.load(tmp_path / "model")):
        np.testing.assert_allclose(getattr(model, method)(new), expected, atol=1e-8)
    np.testing.assert_allclose(thin.feature_importances_, full.feature_importances_, atol=1e-8)


def test_blocks_change_nothing_and_shards_little(monkeypatch, svm_accuracy):
    monkeypatch.setattr(wide, "SHARD_VALUES", 4000)
    rows, y = TEXTS[TRAIN], TOPICS[TRAIN].copy()
    y[5] = 9
    lazy = da.from_array(rows.toarray(), chunks=(170, 800)).map_blocks(sparse.csr_array)
    whole, cut = (dmelm.HFSRClassifier(**QUICK).fit(X, y) for X in (rows, lazy))
    assert whole._last_fit.n_rows < N_TRAINING / 2
    assert whole.classes_.tolist() == [0, 1, 2, 3, 9]
    np.testing.assert_allclose(cut.predict_proba(lazy).compute(), whole.predict_proba(rows))
    assert whole.score(TEXTS[TEST], TOPICS[TEST]) > svm_accuracy - 0.05


def test_numbers_in_other_units_and_their_interaction_count_beside_words(rng):
    a, b = rng.normal(size=(2, len(VALUES)))
    rows = sparse.hstack([COUNTS, np.column_stack([1.7e9 + 1e6 * a, 1e-4 * b])], "csr")
    y = VALUES + 5 * a + 8 * a * b
    model = dmelm.HFSRRegressor(random_state=0).fit(rows[TRAIN], y[TRAIN])
    assert model.score(rows[TEST], y[TEST]) > 0.75


@pytest.mark.filterwarnings("ignore:.*are copies")
def test_copies_and_groups_are_not_scored_by_their_own_targets(rng):
    rows, y = TEXTS[np.arange(450) % 150], rng.integers(2, size=150)[np.arange(450) % 150]
    jittered = rows.multiply(rng.uniform(0.99, 1.01, rows.shape)).tocsr()
    for X, groups in ((rows, None), (jittered, np.arange(450) % 150)):
        fit = dmelm.ELMClassifier(**QUICK).fit(X, y, groups=groups)._last_fit
        # The labels are noise, and a row that had met its copy would always be right.
        truth = validation_part(fit.sample).targets
        assert np.mean(fit.scores.argmax(axis=1) == truth.argmax(axis=1)) < 0.8


def test_labels_with_one_column_each_are_learnt(rng):
    labels = rng.integers(200, size=2000)
    rows = sparse.csr_array((np.ones(2000), 7 * labels, np.arange(2001)), (2000, N_WORDS))
    model = dmelm.ELMClassifier(**QUICK).fit(rows[:1500], labels[:1500] % 3)
    assert model.score(rows[1500:], labels[1500:] % 3) > 0.98


def test_batches_learn_new_words_and_labels_that_were_announced(tmp_path, svm_accuracy):
    first, model = np.flatnonzero(TOPICS[:80] < 3), dmelm.ELMClassifier(**QUICK)
    model.partial_fit(TEXTS[first], TOPICS[first], classes=range(4))
    dmelm.save(model, tmp_path / "model")
    model = dmelm.load(tmp_path / "model")
    for batch in np.split(np.arange(80, N_TRAINING), [1, 130, 260, 390]):
        model.partial_fit(TEXTS[batch], TOPICS[batch])
    assert model.score(TEXTS[TEST], TOPICS[TEST]) > svm_accuracy - 0.05
    with pytest.raises(InputError, match="7 is new; start again"):
        model.partial_fit(TEXTS[:2], [0, 7])


def test_the_model_keeps_the_commonest_columns_alone(monkeypatch):
    monkeypatch.setattr(wide_columns, "MAX_COEFFICIENTS", 4 * 300)
    monkeypatch.setattr(wide_columns, "MIN_USED_COLUMNS", 1)
    model = dmelm.ELMClassifier(**QUICK).fit(TEXTS[TRAIN], TOPICS[TRAIN])
    counts, is_used = (COUNTS[TRAIN] > 0).sum(axis=0), model.feature_importances_ > 0
    assert is_used.sum() == 300
    assert counts[is_used].min() >= counts[~is_used].max()


def test_rows_of_no_weight_teach_nothing():
    y, weights = np.r_[TOPICS[:300], np.zeros(100, int)], np.repeat([1, 0], [300, 100])
    weighted = dmelm.ELMClassifier(**QUICK).fit(TEXTS[:400], y, weights)
    plain = dmelm.ELMClassifier(**QUICK).fit(TEXTS[:300], y[:300])
    np.testing.assert_allclose(
        weighted.predict_proba(TEXTS[TEST]), plain.predict_proba(TEXTS[TEST]), atol=1e-6
    )


def test_shards_learn_from_held_out_groups_only_after_scoring_them(monkeypatch):
    monkeypatch.setattr(wide, "SHARD_VALUES", 3000)
    # Each of ten groups has words of its own, so only having seen a group tells its labels.
    groups, words = np.arange(1000) % 10, np.arange(1000) // 10 % 4
    marks = sparse.csr_array((np.ones(1000), 4 * groups + words, np.arange(1001)), (1000, 40))
    rows = sparse.hstack([TEXTS[:1000], marks], "csr")
    model = dmelm.ELMClassifier(**QUICK).fit(rows, words % 2, groups=groups)
    truth = validation_part(model._last_fit.sample).targets
    assert np.mean(model._last_fit.scores.argmax(axis=1) == truth.argmax(axis=1)) < 0.8
    assert np.mean((model._wide_layer(rows)[:, 0] > 0) == words % 2) > 0.98


@pytest.mark.filterwarnings("ignore:.*are copies")
@pytest.mark.parametrize(
    ("rows", "y"),
    [
        (sparse.csr_array((30, N_WORDS)), np.arange(30.0) % 3),
        (TEXTS[:2], np.array([1.0, 2.0])),
        (TEXTS[:30] > 0, np.full(30, 7.0)),
        (TEXTS[:30] * 1e12, np.column_stack([VALUES[:30], TOPICS[:30]])),
    ],
    ids=["no non-zeros", "two rows", "one target", "huge values and two outputs"],
)
def test_odd_rows_give_finite_predictions_near_the_targets(rows, y):
    predicted = dmelm.ELMRegressor(8, split="time", random_state=0).fit(rows, y).predict(rows)
    assert predicted.shape == y.shape
    assert np.abs(predicted - y).max() <= 2 * np.ptp(y) + 1e-9
    labels, model = y.round().astype(int), dmelm.ELMClassifier(8, random_state=0)
    assert np.isin(model.fit(rows, labels).predict(rows), labels).all()
