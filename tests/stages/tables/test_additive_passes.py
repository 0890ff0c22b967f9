"""The additive layer beyond its sample: all rows count, whatever the blocks, and work is kept."""

import dask.array as da
import numpy as np
import pytest

from dmelm.engine.running import watching
from dmelm.kernels.examples import Examples
from dmelm.kernels.tables.additive.fit import refit
from dmelm.kernels.tables.variables import LABEL, NUMBER, Variable
from dmelm.stages.prediction.plan import PredictorPlan
from dmelm.stages.prediction.table import as_table
from dmelm.stages.prediction.training import prepare_training
from dmelm.stages.tables import additive
from dmelm.stages.tables.spec import TableSpec
from dmelm.storage.work import WorkStore

N_ROWS, N_LABELS = 20_000, 500
VARIABLES = (
    Variable("x", "x", NUMBER, (0,)),
    Variable("z", "z", NUMBER, (1,)),
    Variable("shop", "shop", LABEL, (2,), tuple(map(str, range(N_LABELS)))),
)
RANDOM = np.random.default_rng(0)
ROWS = np.c_[RANDOM.uniform(-2, 2, (N_ROWS, 2)), RANDOM.integers(N_LABELS, size=N_ROWS)]
SCORE = np.sin(2 * ROWS[:, 0]) + ROWS[:, 0] * ROWS[:, 1] / 2 + np.cos(ROWS[:, 2] ** 2)
TARGETS = {
    "numbers": np.c_[SCORE, ROWS[:, 1]] + RANDOM.normal(size=(N_ROWS, 2)),
    "counts": RANDOM.poisson(np.exp(SCORE / 2)) * 1.0,
    "classes": np.digitize(SCORE + RANDOM.logistic(size=N_ROWS), [-1, 1]),
}


@pytest.fixture(autouse=True)
def small_sample(monkeypatch):
    monkeypatch.setattr(additive, "MAX_SAMPLE_ROWS", 2500)


def fit(y, rows=ROWS, chunk=7000, store=None):
    """Return the fit, all rows as it codes them, and the stages that it ran."""
    table = as_table(da.from_array(rows, (chunk, -1)), y, None, None, y.dtype.kind == "i")
    store, stages = WorkStore.open(store), []
    plan = PredictorPlan(2000, max_hidden=0, direct_links=False, expert_units=1)
    training = prepare_training(table, TableSpec().network, plan, store)
    with watching(lambda progress: progress.finished and stages.append(progress.stage)):
        work = additive.fit_additive_layer(training, VARIABLES, "auto", 0, store)
    coded = training.coded
    is_held_out = coded.splitter(0, len(rows), None) >= coded.threshold
    targets = coded.coding.targets.encode(y.reshape(len(y), -1))
    return work.value.compute(), Examples(rows, targets, np.ones(len(y)), is_held_out), stages


@pytest.mark.parametrize("kind", TARGETS)
def test_a_few_passes_reach_the_fit_of_all_rows_in_memory(kind):
    layers, table, stages = fit(TARGETS[kind])
    assert 1 <= stages.count("gradient") <= 6
    for layer, rows in ((layers.final, table), (layers.trial, table[~table.is_validation])):
        exact = refit(layer, rows).model.scores(ROWS)
        sampled = refit(layer, rows[:2500]).model.scores(ROWS)
        assert np.std(layer.model.scores(ROWS) - exact) < 0.15 * np.std(sampled - exact)


def test_other_blocks_give_the_same_layer():
    first, second = (fit(TARGETS["counts"], chunk=chunk)[0].final.model for chunk in (7000, 1999))
    np.testing.assert_allclose(first.scores(ROWS), second.scores(ROWS), atol=1e-7)


def test_a_stopped_fit_resumes_after_its_last_pass(tmp_path, monkeypatch):
    whole, _, all_stages = fit(TARGETS["counts"])
    with monkeypatch.context() as stopping:
        stopping.setattr(additive, "MAX_PASSES", 1)
        fit(TARGETS["counts"], store=tmp_path)
    resumed, _, stages = fit(TARGETS["counts"], store=tmp_path)
    assert stages.count("gradient") == all_stages.count("gradient") - 1 > 0
    np.testing.assert_array_equal(resumed.final.model.heights, whole.final.model.heights)


def test_a_value_that_the_sample_misses_gets_its_effect():
    rows = np.c_[ROWS[:, 0], np.zeros(N_ROWS), ROWS[:, 2]]
    rows[[5, 4001, 9002, 12_003, 19_004], 1] = -0.001
    y = rows[:, 0] - 50_000 * rows[:, 1] + TARGETS["numbers"][:, 1] - ROWS[:, 1]
    layers, table, _ = fit(y, rows)
    scores = layers.final.model.scores(np.array([[0, 0, 3], [0, -0.001, 3]]))
    assert np.diff(scores[:, 0]) * y[0] / table.targets[0] == pytest.approx(50, abs=2)
