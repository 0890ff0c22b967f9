"""Python and the commands take the same tables, and give the same model, results and notices."""

import json
import tomllib
import warnings

import anndata
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import xarray
from sklearn.base import clone
from sklearn.pipeline import Pipeline

import dmelm
from dmelm import Classifier, ELMRegressor, ManifoldELM, Preprocessor, Regressor, load, save
from dmelm.engine import running
from dmelm.errors import InputError
from dmelm.estimators.base import fitted_record
from dmelm.notices import Notice
from dmelm.storage.records import digest

from helpers import LOCAL, assert_same, interrupted, refusal, summary_of

GENES = [f"gene{number}" for number in range(40)]
QUICK_MAP = {"layout": "ltsa", "n_neighbors": 12, "n_hidden": 24, "n_members": 1}
QUICK_EMBED = (*(f"--set={name}={value}" for name, value in QUICK_MAP.items()), *LOCAL)
QUICK_FIT = ("--model", "elm", "--hidden", 20, "--set", "scale=0.5", *LOCAL)


def noticed(action, *arguments):
    """The result of a call, and the notices that it gave."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        result = action(*arguments)
    return result, [str(warning.message) for warning in caught if warning.category is Notice]


def applied(run, path, *flags):
    out = path.with_name("out.npy")
    summary = summary_of("apply", run, path, "--out", out, "--overwrite", *flags, *LOCAL)
    return np.load(out), summary["notices"]


@pytest.fixture(scope="module")
def table():
    """Numbers with gaps, an id, a date, few labels and many, and a target with gaps."""
    rng = np.random.default_rng(0)
    shop = rng.integers(70, size=700)
    frame = pd.DataFrame(
        {
            "order_id": np.arange(700),
            "day": pd.Timestamp("2022-01-01") + pd.to_timedelta(rng.integers(400, size=700), "D"),
            "size": np.where(rng.random(700) < 0.1, np.nan, rng.normal(size=700)),
            "price": 1000 * rng.random(700),
            "kind": rng.choice(["a", "b", "c"], 700),
            "shop": [f"shop {code}" for code in shop],
        }
    )
    sales = rng.normal(size=70)[shop] + frame["price"] / 500 + (frame["kind"] == "a")
    return frame.assign(sales=sales.mask(rng.random(700) < 0.05))


@pytest.mark.parametrize("estimator", [Regressor, Classifier])
def test_a_fitted_table_is_the_same_in_python(table, tmp_path, estimator):
    if estimator is Classifier:
        table = table.assign(sales=(table["sales"] > 1.3).mask(table["sales"].isna()).astype(float))
    table.to_parquet(path := tmp_path / "sales.parquet")
    run = tmp_path / "run"
    summary = summary_of("fit", path, "--target", "sales", "--seed", 3, "--out", run, *LOCAL)
    X, y = table.drop(columns="sales"), table["sales"]
    model, notices = noticed(estimator(random_state=3).fit, X, y)
    assert summary["preparation"]["target_means"]
    assert notices == summary["notices"] != []
    stored = load(run)
    assert isinstance(stored, Pipeline)
    assert digest(fitted_record(model)) == digest(fitted_record(stored[-1]))
    assert model.feature_importances_.shape == (6,)

    new = X.iloc[:50, ::-1].assign(kind="d")
    new.to_parquet(path := tmp_path / "new.parquet")
    expected, expected_notices = applied(run, path)
    save(model, tmp_path / "model.zarr")
    for one in (model, stored, load(tmp_path / "model.zarr")):
        predictions, notices = noticed(one.predict, new)
        np.testing.assert_array_equal(predictions, expected)
        assert notices == expected_notices != []
    np.testing.assert_array_equal(applied(tmp_path / "model.zarr", path)[0], expected)


def test_an_embedded_table_is_the_same_in_python(table, tmp_path):
    table = table.drop(columns="shop")
    table.to_parquet(path := tmp_path / "sales.parquet")
    summary = summary_of("embed", path, "--no-clusters", "--out", tmp_path / "run", *QUICK_EMBED)
    model, notices = noticed(ManifoldELM(random_state=0, **QUICK_MAP).fit, table)
    assert notices == summary["notices"] != []
    stored = load(tmp_path / "run")
    assert digest(fitted_record(model)) == digest(fitted_record(stored[-1]))
    expected = np.asarray(dmelm.read(tmp_path / "run/embedding.zarr"))
    for other in (table.iloc[:, ::-1], pa.table(table), dd.from_pandas(table, npartitions=3)):
        assert_same(expected, model.transform(other))


def test_a_predictor_of_numbers_names_the_one_for_tables(table):
    with pytest.raises(InputError, match=r"'day'.*dmelm\.Regressor"):
        ELMRegressor().fit(table[["day", "price"]], table["price"])


def as_cells(frame):
    frame = frame.set_axis(pd.Index([f"c{number}" for number in frame.index], object))
    return anndata.AnnData(frame.set_axis(frame.columns.astype(object), axis=1))


@pytest.fixture(scope="module")
def counts():
    rng = np.random.default_rng(0)
    rates = np.exp(2 + rng.random((300, 2)) @ rng.normal(size=(2, 40)))
    return pd.DataFrame(rng.poisson(rates).astype(float), columns=GENES)


@pytest.fixture(scope="module", params=[(), ("--normalize", "log1p")], ids=["plain", "log1p"])
def gene_run(request, counts, tmp_path_factory):
    folder = tmp_path_factory.mktemp("genes")
    as_cells(counts).write_h5ad(folder / "cells.h5ad")
    flags = (*request.param, "--no-clusters", *QUICK_EMBED)
    summary_of("embed", folder / "cells.h5ad", "--out", folder / "run", *flags)
    return folder / "run"


def test_genes_in_another_order_are_matched_in_python(gene_run, counts, tmp_path):
    other = counts.iloc[:, ::-1].assign(ACTB=1.0)
    as_cells(other).write_h5ad(tmp_path / "other.h5ad")
    queries = [
        counts,
        counts.to_numpy(),
        other,
        dd.from_pandas(other, npartitions=2),
        as_cells(other),
        xarray.DataArray(other.to_numpy(), {"gene": list(other)}, ("cell", "gene")),
        dmelm.read(tmp_path / "other.h5ad"),
    ]
    expected, model = np.asarray(dmelm.read(gene_run / "embedding.zarr")), load(gene_run)
    for query in queries:
        assert_same(expected, model.transform(query))
    with pytest.raises(InputError, match="'gene0' is not a column of the input"):
        model.transform(counts.add_prefix("ENSG_"))


def test_a_few_absent_genes_are_filled_with_their_mean_and_named(gene_run, counts, tmp_path):
    model, absent = load(gene_run), list(counts.var().nsmallest(2).index)
    as_cells(counts.drop(columns=absent)).write_h5ad(path := tmp_path / "fewer.h5ad")
    placed, notices = noticed(model.transform, counts.drop(columns=absent))
    [notice] = notices
    assert all(gene in notice for gene in absent)
    by_command, command_notices = applied(gene_run, path)
    assert notice in command_notices
    assert_same(placed, by_command)

    features, embedder = counts.to_numpy().copy(), model
    places = [GENES.index(gene) for gene in absent]
    if isinstance(model, Pipeline):
        means, embedder = model[0].transform(counts).mean(axis=0), model[-1]
        features[:, places] = 0
        features = np.log1p(1e4 * features / features.sum(axis=1, keepdims=True))
    else:
        means = features.mean(axis=0)
    features[:, places] = means[places]
    assert_same(embedder.transform(features), placed)

    as_cells(counts.iloc[:, :12]).write_h5ad(path)
    assert "of the model's signal" in refusal("apply", gene_run, path, "--out", tmp_path / "no.npy")


def test_a_column_that_the_prediction_rests_on_is_never_filled(counts):
    model = Regressor(random_state=0).fit(counts, counts["gene3"])
    with pytest.raises(InputError, match=r"lacks gene3, with \d+% of the model's signal"):
        model.predict(counts.drop(columns="gene3"))
    with pytest.warns(Notice, match="filled with the training mean: gene7"):
        assert model.score(counts.drop(columns="gene7"), counts["gene3"]) > 0.95


def test_a_model_holds_no_path_of_the_machine(counts, tmp_path):
    (folder := tmp_path / "private_folder").mkdir()
    np.save(folder / "rows.npy", counts.to_numpy())
    np.save(folder / "target.npy", counts["gene0"].to_numpy() + 0.5)
    run = folder / "run"
    summary_of(
        "fit", folder / "rows.npy", "--target", folder / "target.npy", "--out", run, *QUICK_FIT
    )
    stored = ManifoldELM(store=folder / "work", random_state=0, **QUICK_MAP).fit(counts.to_numpy())
    save(stored, folder / "saved.zarr")
    for model in (run / "model.zarr", folder / "saved.zarr"):
        files = [path for path in model.rglob("*") if path.is_file()]
        assert files
        assert [path for path in files if b"private_folder" in path.read_bytes()] == []


def test_the_kind_of_output_is_saved(table, tmp_path):
    model = clone(Preprocessor().set_output(transform="pandas")).fit(table[["size", "kind"]])
    save(model, tmp_path / "model.zarr")
    found = load(tmp_path / "model.zarr").transform(table)
    pd.testing.assert_frame_equal(found, model.transform(table))


@pytest.mark.slow
def test_a_run_keeps_the_memory_that_it_began_with(tmp_path, monkeypatch):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(3000, 4))
    np.savez(tmp_path / "rows.npz", X=X, y=np.sin(2 * X).prod(axis=1))
    arguments = ("fit", tmp_path / "rows.npz", "--target", "y", "--model", "elm", *LOCAL, "--out")

    def model_of(name):
        return digest(fitted_record(load(tmp_path / name)))

    monkeypatch.setattr(running, "memory_limit", lambda: 450_000_000)
    small = summary_of(*arguments, tmp_path / "small")
    interrupted("sample", 1, *arguments, tmp_path / "resumed")
    monkeypatch.setattr(running, "memory_limit", lambda: 4_000_000_000)
    large = summary_of(*arguments, tmp_path / "large")
    assert large["chosen"]["n_hidden"] > small["chosen"]["n_hidden"]
    for _ in range(2):
        summary_of(*arguments, tmp_path / "resumed")
        assert model_of("resumed") == model_of("small")

    workflow = (tmp_path / "small/workflow.toml").read_text()
    assert tomllib.loads(workflow)["steps"][0]["planned_for"]["memory"] == 450_000_000
    (tmp_path / "replayed").mkdir()
    (tmp_path / "replayed/workflow.toml").write_text(workflow)
    summary_of("run", tmp_path / "replayed/workflow.toml")
    assert model_of("replayed") == model_of("small")

    summary_of(*arguments, tmp_path / "small", "--overwrite")
    assert json.loads((tmp_path / "small/run.json").read_text())["planned_for"]["memory"] == 4e9
    assert model_of("small") == model_of("large")

    monkeypatch.setattr(running, "memory_limit", lambda: 450_000_000)
    assert "remove planned_for" in refusal("run", tmp_path / "large/workflow.toml")
