import json
import warnings

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
from scipy import sparse
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import dmelm
from dmelm import KernelLayer, RandomLayer
from dmelm.estimators.base import fitted_record, model_columns, wide_layer_of
from dmelm.exporting import dates, labels
from dmelm.exporting.graph import Graph
from dmelm.kernels.activations import ACTIVATIONS, KERNELS
from dmelm.kernels.preprocessing import calendar
from dmelm.kernels.preprocessing.conversions import as_arrow
from dmelm.kernels.preprocessing.values import Spelling
from dmelm.kernels.preprocessing.words import fit_words

from helpers import LOCAL, command, refusal, summary_of

pytestmark = pytest.mark.filterwarnings("ignore::dmelm.notices.Notice")
WORDS = np.array(["Red", "small", "ÉTÉ", "oak", "chair", "lamp", "old", "東京", "no7", "glass"])


def session_of(model, folder):
    dmelm.export(model, path := folder / "model.onnx")
    onnx.checker.check_model(str(path), full_check=True)
    return onnxruntime.InferenceSession(path)


def fed(session, table):
    """The columns of a dataframe as the manual says to give them."""
    feeds = {}
    for declared in session.get_inputs():
        column = table[declared.name]
        if declared.type == "tensor(string)":
            feeds[declared.name] = column.fillna("").astype(str).to_numpy(object)
        elif column.dtype.kind == "M":
            feeds[declared.name] = (column - pd.Timestamp(0)).dt.total_seconds().to_numpy()
        else:
            feeds[declared.name] = np.array(column.tolist(), float)
    return feeds


def assert_close(found, expected):
    assert found.shape == expected.shape
    np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-7)


def shops(n_rows, seed, is_new=False):
    """A table with a column of each kind, and a target that depends on all of them."""
    rng = np.random.default_rng(seed)
    size, shop = rng.normal(size=n_rows), rng.integers(90, size=n_rows)
    kind, words = rng.integers(3, size=n_rows), rng.integers(len(WORDS), size=(n_rows, 4))
    hours = rng.integers(20_000, size=n_rows)
    table = pd.DataFrame(
        {
            "size": size,
            "weight": size + 0.3 * rng.normal(size=n_rows),
            "income": np.exp(2 * rng.normal(size=n_rows)) * (rng.random(n_rows) < 0.7),
            "kind": np.array(["oak", "Ash", "elm"], object)[kind],
            "shop": np.array([f"s{code}" for code in shop], object),
            "sold": pd.Timestamp("2021-01-01") + pd.to_timedelta(hours, "h"),
            "title": np.array([", ".join(row) for row in WORDS[words]], object),
        }
    )
    y = np.sin(2 * size) + size * kind + 2 * np.sin(shop) + np.cos(shop + kind) + words[:, 0] / 5
    y = y + (hours // 24 % 7 == 2) + (table["income"] == 0) + 0.1 * rng.normal(size=n_rows)
    if is_new:
        table.loc[::7, ["kind", "shop", "title"]] = ["yew", "s777", "nothing known!"]
        table.loc[1::7, "kind"] = "OAK"
        table.loc[2::7, "size"] *= 9
    for name in table:
        table.loc[rng.random(n_rows) < 0.1, name] = None
    return table, y.to_numpy()


def prepared(model):
    return make_pipeline(dmelm.Preprocessor(encoding="auto"), model)


@pytest.mark.parametrize(
    ("model", "target"),
    [
        (dmelm.Regressor(additive=True), lambda y: y),
        (dmelm.Regressor(additive=True, loss="squared"), lambda y: np.maximum(y, 0)),
        (dmelm.Regressor(additive=True, loss="poisson"), lambda y: np.exp(y / 3)),
        (prepared(dmelm.ELMRegressor()), lambda y: np.column_stack([y, y**2])),
    ],
    ids=["additive", "never negative", "log link", "elm"],
)
def test_a_tables_regressor_takes_gaps_and_unseen_labels(model, target, tmp_path):
    (table, y), (new, _) = shops(700, 0), shops(200, 1, is_new=True)
    session = session_of(model.fit(table, target(y)), tmp_path)
    assert_close(session.run(["prediction"], fed(session, new))[0], model.predict(new))
    one_row = session.run(["prediction"], fed(session, new[:1]))[0]
    assert_close(one_row, model.predict(new[:1]))


@pytest.mark.parametrize(
    ("model", "classes"),
    [
        (dmelm.Classifier(additive=True), [False, True]),
        (dmelm.Classifier(additive=True), ["low", "middle", "über"]),
        (prepared(dmelm.HFSRClassifier(64, scale=1.0)), [3, 5, 9]),
    ],
    ids=["two", "three", "kernel layer"],
)
def test_a_tables_classifier_gives_labels_and_probabilities(model, classes, tmp_path):
    (table, y), (new, _) = shops(700, 0), shops(200, 1, is_new=True)
    model.fit(table, np.array(classes)[pd.qcut(y, len(classes), labels=False)])
    session = session_of(model, tmp_path)
    predicted, chances = session.run(["prediction", "probabilities"], fed(session, new))
    assert_close(chances, model.predict_proba(new))
    assert predicted.tolist() == model.predict(new).tolist()
    assert json.loads(session.get_modelmeta().custom_metadata_map["classes"]) == classes


def test_target_means_of_pairs_and_of_dates_are_found_by_their_hashes(tmp_path, rng):
    shop, kind, day = (rng.integers(count, size=6000) for count in (70, 5, 300))
    sold = pd.Timestamp("2021-01-01") + pd.to_timedelta(day, "D")
    table = pd.DataFrame({"shop": shop, "kind": kind}).map("n{}".format).assign(sold=sold)
    y = rng.normal(size=(70, 5))[shop, kind] + rng.normal(size=300)[day]
    model = prepared(dmelm.ELMRegressor(32, scale=1.0)).fit(table, y)
    assert {"kind & shop", "sold:day"} <= set(fitted_record(model[0]).means.titles)
    table.loc[::5, "shop"], table.loc[1::5, "sold"], table.loc[2::5, "kind"] = "new", None, None
    session = session_of(model, tmp_path)
    assert_close(session.run(None, fed(session, table))[0], model.predict(table))


LAYERS = [RandomLayer(16, name, 1.0, "random") for name in ACTIVATIONS]
LAYERS += [KernelLayer(16, name, 1.0) for name in KERNELS]


@pytest.mark.parametrize("layer", LAYERS, ids=str)
def test_every_kind_of_unit(layer, tmp_path, rng):
    X = np.exp(rng.normal(size=(120, 3)) * [0.1, 1, 2])
    model = dmelm.LLMRegressor([RandomLayer(8), layer], alpha=1e-3, relevance=1)
    session = session_of(model.fit(X[:80], np.log(X[:80]).prod(axis=1)), tmp_path)
    assert_close(session.run(None, {"X": X[80:]})[0], model.predict(X[80:]))


def test_an_ensemble_with_rare_values_and_several_outputs(tmp_path, rng):
    X = rng.normal(size=(17_000, 3))
    X[:5, 2] = 500
    y = np.column_stack([X[:, 0] > 0, np.digitize(X[:, 1] + X[:, 2], [-1, 1])])
    model = dmelm.EnsembleClassifier(dmelm.ELMClassifier(16, scale=1.0), n_members=2).fit(X, y)
    assert fitted_record(model).machines[0].design.stack.scaling.rare
    found = session_of(model, tmp_path).run(["probabilities_0", "probabilities_1"], {"X": X[:50]})
    for chances, expected in zip(found, model.predict_proba(X[:50]), strict=True):
        assert_close(chances, expected)


def test_wide_rows_are_given_dense(tmp_path, rng):
    X = sparse.random_array((300, 1500), density=0.02, rng=rng, format="csr")
    model = dmelm.ELMRegressor(16, scale=1.0).fit(X, X @ rng.normal(size=1500))
    assert wide_layer_of(model)
    [found] = session_of(model, tmp_path).run(None, {"X": X[:20].toarray()})
    np.testing.assert_allclose(found, model.predict(X[:20]), atol=1e-5)


@pytest.mark.parametrize("normalize", [None, "l2", "log1p"])
def test_an_arrays_gaps_are_filled_and_an_empty_row_has_no_answer(normalize, tmp_path, rng):
    X = np.exp(rng.normal(size=(200, 2)) @ rng.normal(size=(2, 7)) / 3)
    y, X[rng.random(X.shape) < 0.1], X[0, :6] = X[:, 0].copy(), -1, np.nan
    first = dmelm.Preprocessor(missing=-1, drop=[3], normalize=normalize)
    model = make_pipeline(first, dmelm.ELMRegressor(16, scale=1.0)).fit(X, y)
    [found] = session_of(model, tmp_path).run(None, {"X": X})
    assert np.isnan(found[0])
    assert_close(found, model.predict(X))


def test_a_sheets_map(roll, roll_model, tmp_path):
    [found] = session_of(roll_model, tmp_path).run(["embedding"], {"X": roll[0]})
    np.testing.assert_allclose(found, roll_model.transform(roll[0]), atol=1e-5)


@pytest.mark.parametrize("settings", [{}, {"metric": "cosine"}, {"standardize": True}], ids=str)
def test_a_mixed_tables_map(settings, tmp_path):
    table, new = (shops(200, seed, seed > 0)[0].iloc[:, :4] for seed in (0, 1))
    model = dmelm.ManifoldELM(layout="isomap", n_hidden=32, n_members=2, **settings)
    with warnings.catch_warnings(action="ignore"):
        session = session_of(model.fit(table), tmp_path)
    [found] = session.run(None, fed(session, new))
    np.testing.assert_allclose(found, model.transform(new), atol=1e-5)


def run_alone(build, dtype, values):
    graph = Graph()
    graph.output("result", build(graph.input("x", dtype)), float, ["width"], "")
    session = onnxruntime.InferenceSession(graph.model("part", {}).SerializeToString())
    return session.run(None, {"x": values})[0]


def test_every_part_of_the_calendar_over_three_centuries(rng):
    seconds = np.append(np.arange(-30_000, 80_000) * 86_400.0 + rng.integers(86_400), np.nan)
    rule = calendar.Calendar("x", tuple(calendar.PARTS), has_gaps=True)

    def build(column):
        first, *others = dates.calendar_parts(rule, column)
        return first.apply("Concat", *others, axis=1)

    assert_close(run_alone(build, float, seconds), rule.read(seconds))


TEXTS = ["It's NA, na! 5th ÉTÉ", "東京に行く。ไทย", "a b a b a iPhone_7", "NA", "", "?!", "b"]


@pytest.mark.parametrize("texts", [TEXTS, ["", "..."], ["b"]], ids=["mixed", "no word", "one"])
def test_texts_are_split_as_dmelm_splits_them(texts):
    rule = fit_words("x", as_arrow(np.array([*TEXTS, *(f"{text}." for text in TEXTS)], object)))
    texts = np.array(texts, object)
    found = run_alone(lambda column: labels.words(rule, column, Spelling()), object, texts)
    assert np.array_equal(found, rule.read(as_arrow(texts), Spelling()))


def test_the_command_exports_a_run_and_keeps_what_is_there(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    table, y = shops(300, 0)
    table = table.rename(columns={"size": "prediction"}).drop(columns="sold")
    table.assign(y=y).to_csv("rows.csv", index=False)
    summary_of("fit", "rows.csv", "--target", "y", "--model", "additive", "--out", "run", *LOCAL)
    summary = summary_of("export", "run", "--out", "model.onnx")
    assert summary["inputs"]["kind"] == "string[rows]"
    assert summary["outputs"] == {"prediction_": "float64[rows]"}
    session, model = onnxruntime.InferenceSession("model.onnx"), dmelm.load("run")
    assert list(summary["inputs"]) == model_columns(model[0]).rules.columns
    assert_close(session.run(None, fed(session, table))[0], model.predict(table))
    assert str(tmp_path).encode() not in (tmp_path / "model.onnx").read_bytes()

    assert "add --overwrite" in refusal("export", "run", "--out", "model.onnx")
    assert "must end in .onnx" in refusal("export", "run", "--out", "rows.csv", "--overwrite")
    assert "inside a zarr" in refusal("export", "run", "--out", "run/model.zarr/a.onnx")
    assert "kind: string" in command("export", "run", "--out", "model.onnx", "--overwrite").stdout


@pytest.mark.parametrize(
    ("model", "reason"),
    [
        (dmelm.HFSRRegressor(16, n_cells=2), "local experts"),
        (dmelm.Regressor(), "further members"),
        (dmelm.ManifoldELM(layout="tsne"), "its map is local"),
        (dmelm.LTSA(), "neither predicts nor places"),
        (make_pipeline(StandardScaler(), dmelm.ELMRegressor(8)), "not one of dmelm's"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_what_can_be_exported(model, reason, tmp_path, rng):
    X = rng.normal(size=(300, 3))
    with warnings.catch_warnings(action="ignore"):
        model.fit(X, np.sin(X.sum(axis=1)))
    with pytest.raises(ValueError, match=f"{reason}.*--model additive.*n_cells=0.*n_hidden"):
        dmelm.export(model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())
