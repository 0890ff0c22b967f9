import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dmelm
from dmelm import ELMClassifier, ELMRegressor, HFSRRegressor, KernelLayer, LLMRegressor, RandomLayer
from dmelm.errors import InputError
from dmelm.kernels.activations import ACTIVATIONS, KERNELS
from dmelm.kernels.dual import DualPath
from dmelm.kernels.layers import draw_exemplars, hidden
from dmelm.kernels.prediction.scaling import fit_scaling
from dmelm.kernels.prediction.stack import Stack, build_stack

import twins
from helpers import assert_same

seeded = np.random.default_rng(0)
X, FRESH = seeded.standard_normal((600, 3)), seeded.standard_normal((1000, 3))
SMALL = {"n_hidden": 60, "scale": 1.0, "random_state": 0}


def curve(rows):
    return np.sin(2 * rows[:, 0]) + rows[:, 1] * rows[:, 2] / 2


Y = curve(X) + 0.05 * seeded.standard_normal(600)

KERNEL_FORMULAS = {
    "gaussian": lambda r, dot: np.exp(-(r**2)),
    "laplace": lambda r, dot: np.exp(-r),
    "multiquadric": lambda r, dot: np.sqrt(1 + r**2),
    "inverse_multiquadric": lambda r, dot: 1 / np.sqrt(1 + r**2),
    "thin_plate": lambda r, dot: r**2 * np.log(r),
    "polynomial": lambda r, dot: (1 + dot) ** 3,
    "sigmoid": lambda r, dot: np.tanh(1 + dot),
}


@pytest.mark.parametrize("kernel", KERNELS)
def test_every_kernel_follows_its_formula_and_learns(kernel):
    units = draw_exemplars(X, 20, scale=1.5, kernel=kernel)
    rows, exemplars = ((values - units.centre) / units.length for values in (FRESH, X[:20]))
    expected = KERNEL_FORMULAS[kernel](cdist(rows, exemplars), rows @ exemplars.T)
    np.testing.assert_allclose(hidden(units, FRESH), expected, atol=1e-10)
    model = HFSRRegressor(80, kernel=kernel, random_state=0).fit(X, X[:, 0] * X[:, 1])
    assert model.score(FRESH, FRESH[:, 0] * FRESH[:, 1]) > 0.9


@pytest.mark.parametrize("activation", ACTIVATIONS)
def test_every_activation_learns(activation):
    model = ELMRegressor(150, activation=activation, relevance=0, random_state=0).fit(X, Y)
    assert model.activation_ == activation
    assert model.score(FRESH, curve(FRESH)) > (0.5 if activation == "hardlim" else 0.8)


def test_gradients_through_a_deep_stack_equal_finite_differences(rng):
    layers = [KernelLayer(9, "laplace", 1.0), RandomLayer(8, "tanh", 0.5, "random")]
    layers += [KernelLayer(7, "polynomial", 1.0)]
    scaling = fit_scaling(X, np.ones(600))
    stack = build_stack(Stack(scaling, rng.random((3, 3)), (), False), layers, X, seed=0)
    rows, upstream, steps = FRESH[:20], rng.random((20, 7)), 1e-6 * np.diag(scaling.deviation)
    changes = [hidden(stack, rows + step) - hidden(stack, rows - step) for step in steps]
    expected = np.einsum("drh,rh->rd", changes, upstream) / 2e-6
    assert_same(expected, stack.gradients(rows, upstream), 0.01)


@pytest.mark.parametrize("n_rows", [40, 600], ids=["dual", "primal"])
def test_a_given_ridge_is_the_weighted_centred_ridge_on_the_hidden_features(rng, n_rows):
    rows, targets, weights = X[:n_rows], np.c_[Y, 100 * X[:, 0] ** 2][:n_rows], rng.random(n_rows)
    model = ELMRegressor(alpha=0.1, **SMALL).fit(rows, targets, sample_weight=weights)
    beta, intercept = twins.ridge(model.hidden(rows), targets, 0.1, weights=weights)
    np.testing.assert_allclose(model.predict(FRESH), model.hidden(FRESH) @ beta + intercept, 1e-7)


@pytest.mark.parametrize("n_rows", [40, 600, 20_000])
def test_no_ridge_and_no_centring_is_the_pseudo_inverse(rng, n_rows):
    rows = rng.standard_normal((n_rows, 3))
    model = ELMRegressor(60, scale=0.2, alpha=0, center=False, random_state=0).fit(
        rows, curve(rows)
    )
    expected = model.hidden(FRESH) @ np.linalg.pinv(model.hidden(rows)) @ curve(rows)
    assert_same(expected, model.predict(FRESH), 1e-5)


@pytest.mark.parametrize(("n_rows", "n_hidden"), [(100, 1000), (100, 30)])
def test_the_ridge_is_the_best_by_brute_force_leave_one_out(n_rows, n_hidden):
    model = ELMRegressor(n_hidden, scale=1.0, random_state=0).fit(X[:n_rows], Y[:n_rows])
    H, solution = model.hidden(X[:n_rows]), model._last_fit.solutions[0]
    # Ridge sees H only through H H', so this narrower matrix gives the same fits faster.
    H = np.linalg.qr(H.T, mode="r").T
    brute = [
        np.mean(twins.leave_one_out(H, Y[:n_rows, None], a) ** 2) for a in solution.alphas[:16]
    ]
    np.testing.assert_allclose(solution.errors[:16] * Y[:n_rows].var(), brute, rtol=1e-5)
    assert model.alpha_ == solution.alphas[np.argmin(brute)]


def test_weighted_dual_leave_one_out_equals_brute_force(rng):
    H, weights = rng.standard_normal((15, 40)), rng.random(15) + 0.1
    residuals = DualPath.solve(H, X[:15], weights, center=True).leave_one_out(np.array([0.5]))
    np.testing.assert_allclose(residuals[:, 0], twins.leave_one_out(H, X[:15], 0.5, weights))


@pytest.mark.parametrize("kind", [ELMRegressor, HFSRRegressor, LLMRegressor])
def test_a_parabola_is_fitted_with_no_settings(kind):
    x = np.linspace(-1, 1, 200)[:, None]
    model = kind(random_state=0).fit(x, x**2)
    assert np.abs(model.predict(x[1:] - 0.005) - (x[1:] - 0.005) ** 2).max() < 1e-3
    assert len(model.layers_) == (2 if kind is LLMRegressor else 1)


def test_a_noiseless_linear_target_on_few_wide_rows_gets_sane_weights(rng):
    rows, beta = rng.standard_normal((400, 50)), rng.standard_normal(50)
    model = ELMRegressor(random_state=0).fit(rows[:100], rows[:100] @ beta)
    assert np.isfinite(model.alpha_)
    assert model.score(rows[100:], rows[100:] @ beta) > 0.99


def test_relevance_finds_the_few_directions_that_matter(rng):
    rows = rng.standard_normal((2500, 12))
    targets = np.sin(rows[:, :4].sum(axis=1)) + rows[:, 4] ** 2
    models = [HFSRRegressor(200, relevance=rounds, random_state=0) for rounds in (0, "auto")]
    errors = [
        1 - model.fit(rows[:1500], targets[:1500]).score(rows[1500:], targets[1500:])
        for model in models
    ]
    assert errors[1] < errors[0] / 4


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_offset_float32_and_constant_columns_cost_no_accuracy(dtype):
    def awkward(rows):
        return np.c_[rows + 1e4, np.full(len(rows), 0.1)].astype(np.float32)

    model = HFSRRegressor(200, dtype=dtype, random_state=0)
    clean = model.fit(X, Y).score(FRESH, curve(FRESH))
    assert model.fit(awkward(X), Y).score(awkward(FRESH), curve(FRESH)) > clean - 0.015 > 0.9


def test_the_units_of_columns_change_nothing():
    model, units = ELMRegressor(**SMALL), np.array([1e6, 1, 1e-6])
    assert_same(model.fit(X, Y).predict(FRESH), model.fit(X * units, Y).predict(FRESH * units))


def test_heavy_tails_are_squeezed_and_pixels_share_one_scale(rng):
    tailed = np.c_[np.exp(2 * X[:, 0]), X[:, 1]]
    assert np.corrcoef(fit_scaling(tailed, np.ones(600))(tailed)[:, 0], X[:, 0])[0, 1] > 0.9
    pixels = 255.0 * (rng.random((600, 64)) < np.linspace(0.01, 0.5, 64))
    assert np.ptp(fit_scaling(pixels, np.ones(600)).deviation) == 0


@pytest.mark.parametrize(("kind", "targets"), [(ELMRegressor, Y), (ELMClassifier, Y > 0)])
def test_predictions_have_the_shape_of_the_targets(kind, targets):
    flat, column = (kind(**SMALL).fit(X, y).predict(FRESH) for y in (targets, targets[:, None]))
    assert (flat.shape, column.shape) == ((1000,), (1000, 1))
    np.testing.assert_array_equal(flat, column[:, 0])


def test_score_equals_scikit_learns(rng):
    targets, weights = np.c_[Y, X[:, 0] ** 2], rng.random(600)
    model = ELMRegressor(**SMALL).fit(X[:300], targets[:300])
    expected = r2_score(targets, model.predict(X), sample_weight=weights)
    assert model.score(X, targets, weights) == pytest.approx(expected)


def test_very_wide_layers_take_the_dual_or_are_refused_with_a_size_that_fits():
    model = ELMRegressor(200_000, scale=1.0, random_state=0)
    assert model.fit(X[:100], Y[:100]).score(X[:100], Y[:100]) > 0.9
    with pytest.raises(InputError, match=r"use at most 55,924"):
        model.fit(X, Y)


@pytest.mark.parametrize(
    "labels",
    [["a", "a much longer label"], [False, True], [-7, 2**40], np.array(["2020", "2021"], "M8[Y]")],
    ids=["text", "bool", "int", "date"],
)
def test_labels_of_any_type_survive_saving(labels, tmp_path):
    y = np.array(labels)[(X[:, 0] > 0).astype(int)]
    dmelm.save(
        ELMClassifier(class_weight={labels[0]: 2} if y.dtype.kind != "M" else None, **SMALL).fit(
            X, y
        ),
        tmp_path / "m",
    )
    predicted = dmelm.load(tmp_path / "m").predict(X)
    assert predicted.dtype == y.dtype
    assert (predicted == y).mean() > 0.95


@pytest.mark.parametrize("is_lazy", [False, True], ids=["pandas", "dask"])
@pytest.mark.parametrize(
    ("dtype", "kind"),
    [("Int64", "i"), ("boolean", "b"), ("int64[pyarrow]", "i"), ("category", "i"), ("bins", "O")],
)
def test_nullable_and_categorical_labels_come_back_in_their_type(dtype, kind, is_lazy, tmp_path):
    frame = pd.DataFrame(X, columns=list("abc"))
    y = (frame.a > 0).astype(int)
    frame["y"] = y = pd.cut(frame.a, [-9, 0, 9]) if dtype == "bins" else y.astype(dtype)
    given = dd.from_pandas(frame, npartitions=2) if is_lazy else frame
    dmelm.save(ELMClassifier(**SMALL).fit(given[list("abc")], given.y), tmp_path / "m")
    model = dmelm.load(tmp_path / "m")
    predicted = model.predict(frame[list("abc")])
    assert predicted.dtype.kind == model.classes_.dtype.kind == kind
    assert model.score(frame[list("abc")], y) == pytest.approx(
        np.mean(predicted == y.astype(object))
    )
    assert np.mean(predicted == y.astype(object)) > 0.95


@pytest.mark.parametrize("sharpness", [1, 20], ids=["overlapping", "separate"])
def test_probabilities_are_calibrated(rng, sharpness):
    rows = rng.standard_normal((4000, 3))
    model = ELMClassifier(**SMALL).fit(rows, rng.random(4000) < expit(sharpness * rows[:, 0] - 1))
    truth = expit(sharpness * FRESH[:, 0] - 1)
    assert np.abs(model.predict_proba(FRESH)[:, 1] - truth).mean() < 0.03


def test_balanced_class_weights_recall_the_rare_class(rng):
    rare = X[:, 0] + rng.standard_normal(600) > 2
    plain, balanced = (
        ELMClassifier(class_weight=w, **SMALL).fit(X, rare) for w in (None, "balanced")
    )
    assert balanced.predict(X[rare]).mean() > 0.7 > plain.predict(X[rare]).mean()


def test_a_classifier_takes_several_outputs():
    y = np.c_[np.digitize(X[:, 0], [-1, 1]), X[:, 1] > 0]
    model = ELMClassifier(**SMALL).fit(X, y)
    assert [output.shape for output in model.predict_proba(X)] == [(600, 3), (600, 2)]
    assert (model.predict(X) == y).mean() > 0.9


def test_it_works_in_a_grid_search_over_a_pipeline_of_dataframes():
    frame = pd.DataFrame(X, columns=list("abc"))
    pipeline = make_pipeline(StandardScaler(), ELMRegressor(**SMALL)).set_output(transform="pandas")
    best = (
        GridSearchCV(pipeline, {"elmregressor__n_hidden": [2, 100]}, cv=2)
        .fit(frame, Y)
        .best_estimator_
    )
    assert (best[-1].n_hidden_, list(best[-1].feature_names_in_)) == (100, list("abc"))
    np.testing.assert_array_equal(best[-1].predict(frame[list("cab")]), best[-1].predict(frame))


def test_an_ensemble_beats_its_member_and_its_deviation_covers_new_targets(rng, tmp_path):
    member = LLMRegressor([RandomLayer(20), RandomLayer(60, "tanh", 1.0)], random_state=0)
    ensemble = dmelm.EnsembleRegressor(member, n_members=6, store=tmp_path / "work", random_state=0)
    dmelm.save(ensemble.fit(X, Y), tmp_path / "m")
    predicted, deviation = dmelm.load(tmp_path / "m").predict(FRESH, return_std=True)
    assert r2_score(curve(FRESH), predicted) > member.fit(X, Y).score(FRESH, curve(FRESH))
    targets = curve(FRESH) + 0.05 * rng.standard_normal(1000)
    assert 0.93 < (np.abs(predicted - targets) < 2 * deviation).mean() < 1
    assert len(list(tmp_path.glob("work/member-*"))) == len(ensemble.weights_) == 6


def test_classifier_members_disagree_most_at_the_boundary():
    ensemble = dmelm.EnsembleClassifier(ELMClassifier(**SMALL), random_state=0).fit(X, X[:, 0] > 0)
    _, spread = ensemble.predict(FRESH, return_std=True)
    assert spread[np.abs(FRESH[:, 0]) < 0.1].mean() > 3 * spread[np.abs(FRESH[:, 0]) > 1].mean()


def test_a_pipeline_of_dmelm_estimators_is_saved_whole(roll, roll_model, tmp_path):
    regressor = ELMRegressor(**SMALL).fit(roll_model.transform(roll[0]), roll[1])
    pipeline = make_pipeline(roll_model, regressor)
    dmelm.save(pipeline, tmp_path / "m")
    np.testing.assert_array_equal(dmelm.load(tmp_path / "m").predict(X), pipeline.predict(X))
