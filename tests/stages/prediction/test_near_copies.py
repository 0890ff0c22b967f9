"""Near-copies share a fold, so that the stated scores and the intervals hold on fresh rows."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from dmelm import ELMRegressor, HFSRClassifier, HFSRRegressor, Preprocessor
from dmelm.kernels.prediction.near_copies import find_copy_rule, find_originals
from dmelm.notices import Notice
from dmelm.stages.prediction.validation import validate
from dmelm.storage.work import WorkStore

pytestmark = pytest.mark.filterwarnings("ignore::dmelm.notices.Notice")


def noisy(n_rows, seed=0, n_columns=5):
    """Return rows on which no model can have an R² above 0.5."""
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n_rows, n_columns))
    return X, X[:, 0] + rng.normal(size=n_rows)


def jitter(size, shape):
    return size * np.random.default_rng(9).normal(size=shape)


def thrice(values):
    return np.concatenate([values] * 3)


COPIES = {
    "exact": thrice,
    "one column jittered": lambda X: thrice(X) + jitter(1e-4, (3 * len(X), 1)) * np.eye(5)[2],
    "all columns jittered": lambda X: thrice(X) + jitter(1e-2, (3 * len(X), 5)),
    "half in float32": lambda X: np.r_[X, X[: len(X) // 2].astype(np.float32)],
    "rounded": lambda X: np.r_[X, X.round(1)],
    "another id": lambda X: np.c_[thrice(X), np.arange(3 * len(X))],
    "another id and time": lambda X: np.c_[
        thrice(X), np.arange(3 * len(X)), jitter(1e6, 3 * len(X))
    ],
}


def originals_of(X, y, has_labels):
    targets = np.asarray(y, float)[:, None]
    rule = find_copy_rule(X, targets, has_labels, len(X))
    if rule is None:
        return np.arange(len(X))
    return find_originals(rule, rule.points(X), rule.outcomes(targets), np.zeros(len(X)))


@pytest.mark.parametrize("has_labels", [False, True])
@pytest.mark.parametrize("kind", COPIES)
def test_each_kind_of_copy_is_traced_to_its_original(kind, has_labels):
    X, y = noisy(500)
    copied = COPIES[kind](X)
    planted = np.arange(len(copied)) % 500
    found = originals_of(copied, (y > 0 if has_labels else y)[planted], has_labels)
    assert np.mean(found == planted) > 0.98


def honest_tables():
    rng, (X, y) = np.random.default_rng(1), noisy(500)
    codes = rng.integers(0, 4, (4000, 5))
    one_hot = np.hstack([np.eye(4)[column] for column in codes.T])
    grid = np.indices((80, 80)).reshape(2, -1).T.astype(float)
    line, products, classes = rng.random((2000, 1)), *rng.integers([[40], [200]], size=(2, 3000))
    doses = rng.random(1500)
    return {
        "labels that decide a class": (one_hot, codes.sum(axis=1) % 2, True),
        "labels that decide a number": (one_hot, np.sin(codes @ np.arange(5)), False),
        "few distinct rows": (X[products], y[products], False),
        "terrain": (grid, np.round(50 * np.sin(grid[:, 0] / 9) + grid[:, 1]), False),
        "a dense line": (line, np.sin(9 * line[:, 0]), False),
        "replicates": (thrice(X), thrice(X[:, 0]) + jitter(0.3, 1500), False),
        "a dose that matters": (np.c_[thrice(X), doses], thrice(y) + 0.3 * doses, False),
        "a tight cluster for each class": (X[classes] + jitter(0.01, (3000, 5)), classes, True),
    }


@pytest.mark.parametrize("kind", honest_tables())
def test_honest_repeats_and_dense_rows_are_left_alone(kind):
    X, y, has_labels = honest_tables()[kind]
    assert (originals_of(X, y, has_labels) == np.arange(len(X))).all()


@pytest.mark.parametrize("kind", ["one column jittered", "half in float32"])
def test_the_stated_score_and_the_intervals_hold_on_fresh_rows(kind):
    (X, y), (fresh, fresh_y) = noisy(500), noisy(3000, seed=1)
    copied = COPIES[kind](X)
    with pytest.warns(Notice, match=f"{len(copied) - 500:,} of .* rows are copies"):
        model = HFSRRegressor(random_state=0).fit(copied, np.resize(y, len(copied)))
    real = model.score(fresh, fresh_y)
    assert real > 0.45
    assert validate(model._last_fit, WorkStore()).scores["r2"] == pytest.approx(real, abs=0.1)
    lower, upper = model.predict_interval(fresh, 0.9).T
    assert np.mean((lower <= fresh_y) & (fresh_y <= upper)) >= 0.85


def test_a_classifier_states_the_accuracy_of_fresh_rows():
    (X, y), (fresh, fresh_y) = noisy(400), noisy(3000, seed=1)
    labels = thrice(np.where(y > 0, "yes", "no"))
    model = HFSRClassifier(random_state=0).fit(COPIES["all columns jittered"](X), labels)
    stated = validate(model._last_fit, WorkStore()).scores["accuracy"]
    assert stated == pytest.approx(model.score(fresh, np.where(fresh_y > 0, "yes", "no")), abs=0.06)


def test_copies_beyond_the_sample_are_merged_alike_in_any_chunks():
    X, y = noisy(12_000)
    copied, y, predictions = COPIES["one column jittered"](X), thrice(y), []
    for height in (5000, 36_000):
        model = ELMRegressor(n_hidden=20, activation="tanh", scale=1.0, random_state=0)
        model.fit(da.from_array(copied, (height, -1)), y)
        assert model._last_fit.coded.table.n_copies == pytest.approx(24_000, abs=10)
        predictions.append(model.predict(X[:50]))
    np.testing.assert_allclose(*predictions, atol=1e-8)


@pytest.mark.parametrize(
    ("split", "groups", "n_copies"),
    [("time", None, 700), ("random", np.arange(1500) // 1000, 500)],
    ids=["time", "groups"],
)
def test_no_row_leaves_its_side_of_a_given_split(split, groups, n_copies):
    X, y = noisy(500)
    model = ELMRegressor(n_hidden=20, activation="tanh", scale=1.0, split=split, random_state=0)
    fit = model.fit(thrice(X), thrice(y), groups=groups)._last_fit
    assert fit.coded.table.n_copies == pytest.approx(n_copies, abs=1)
    assert fit.sample.weights.sum() == 1500


def test_a_copy_does_not_bring_its_own_target_into_a_target_mean():
    X, y = noisy(600)
    table = pd.DataFrame(X).add_prefix("x").assign(shop=[f"s{at % 300}" for at in range(600)])

    preprocessor = Preprocessor(encoding="auto").fit(pd.concat([table] * 3), thrice(y))
    assert "shop" in preprocessor.left_out_
