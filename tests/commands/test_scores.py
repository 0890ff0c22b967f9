"""The scores of `fit` and `score`, against scikit-learn's measures of the same rows."""

import dask.array as da
import numpy as np
import pytest
from sklearn import metrics

from dmelm import ELMClassifier, HFSRRegressor, load
from dmelm.estimators.predicting import predictor_spec
from dmelm.kernels.prediction.measures import decisions_from
from dmelm.stages.prediction.fit import fit_predictor
from dmelm.stages.prediction.table import as_table
from dmelm.stages.prediction.validation import validate
from dmelm.storage.work import WorkStore

from helpers import LOCAL, command, summary_of


def three_classes(rng, n_rows):
    X = rng.standard_normal((n_rows, 3))
    logits = np.c_[2 * X[:, 0], X[:, 1] ** 2, np.zeros(n_rows)] + rng.gumbel(size=(n_rows, 3))
    return X, np.array(["a", "b", "c"])[logits.argmax(axis=1)]


def measures(y, probabilities):
    return {
        "accuracy": metrics.accuracy_score(y, np.unique(y)[probabilities.argmax(axis=1)]),
        "log_loss": metrics.log_loss(y, probabilities),
        "auc": metrics.roc_auc_score(y, probabilities, multi_class="ovr"),
    }


@pytest.mark.parametrize("class_weight", [None, {"c": 3}])
def test_every_held_out_row_is_scored_and_class_weights_count_in_no_score(rng, class_weight):
    X, y = three_classes(rng, 30_000)
    model = ELMClassifier(30, scale=1, split="time", class_weight=class_weight, random_state=0)
    # Most blocks hold no row of the last fifth.
    table = as_table(da.from_array(X, (4000, -1)), y, None, None, has_labels=True)
    fit = fit_predictor(table, predictor_spec(model), WorkStore())
    found = validate(fit, WorkStore())
    assert found.n_rows == 6001
    for name, value in measures(y[-6001:], fit.trial.probabilities(X[-6001:], 0)).items():
        assert found.scores[name] == pytest.approx(value, abs=1e-4)
    groups = decisions_from(found.errors, fit.predictor.targets)["calibration"]
    assert len(groups) > 8
    if class_weight is None:
        assert max(abs(group["stated"] - group["observed"]) for group in groups) < 0.07
    shares = np.tile(np.unique(y[:-6001], return_counts=True)[1] / 23_999, (6001, 1))
    for name, value in measures(y[-6001:], shares).items():
        assert found.scores[f"constant_{name}"] == pytest.approx(value, abs=2e-3)


def test_the_scored_model_never_saw_the_held_out_rows(rng):
    X = rng.uniform(size=(3000, 2))
    noise = 0.1 * rng.standard_normal(len(X))
    y = np.sin(9 * X[:, 0]) * np.sin(9 * X[:, 1]) + noise
    # The last fifth is like the rest but for a step that nothing before it foretells.
    y[2400:] += 0.5
    spec = predictor_spec(HFSRRegressor(split="time", random_state=0))
    fit = fit_predictor(as_table(X, y, None, None, has_labels=False), spec, WorkStore())
    assert (y - fit.trial.predict(X))[2400:].mean() == pytest.approx(0.5, abs=0.03)
    assert (y - fit.predictor.predict(X))[2400:].mean() < 0.45


def test_score_and_fit_print_the_constant_guess_beside_every_score(rng, tmp_path):
    X, y = three_classes(rng, 600)
    np.savez(data := tmp_path / "rows.npz", X=X, y=y)
    run = tmp_path / "run"
    printed = command("fit", data, "--target", "y", "--hidden", 30, "--out", run, *LOCAL).stdout
    lines = {line.split()[0]: line for line in printed.splitlines()}
    for title in ("scores", "ridge", "constant"):
        assert all(name in lines[title] for name in ("accuracy", "log_loss", "auc"))
    assert "Constant guess" in (run / "report.html").read_text("utf-8")
    scores = summary_of("score", run, data, *LOCAL)["scores"]
    for name, value in measures(y, load(run).predict_proba(X)).items():
        assert scores[name] == pytest.approx(value, abs=1e-3)
    shares = np.unique(y, return_counts=True)[1] / len(y)
    assert scores["constant_log_loss"] == pytest.approx(-shares @ np.log(shares), abs=1e-4)
