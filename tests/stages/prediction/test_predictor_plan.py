"""A predictor's plan, as a table of cases, and its replay."""

import re
from dataclasses import replace
from itertools import product

import numpy as np
import pytest

from dmelm import ELMRegressor, EnsembleRegressor, HFSRRegressor, LLMRegressor
from dmelm.engine.memory import Blocks
from dmelm.engine.running import Capacity, Runner
from dmelm.errors import InputError
from dmelm.estimators.predicting import predictor_spec
from dmelm.stages.prediction.fit import fit_predictor
from dmelm.stages.prediction.plan import TableShape, plan_predictor
from dmelm.stages.prediction.table import as_table
from dmelm.storage.work import WorkStore

AMPLE = Capacity(64e9, 2, 2)


def planned(model, n_rows, n_columns, capacity=AMPLE, n_targets=1, groups=False, values=2**18):
    blocks = Blocks(n_rows, n_columns, 8, values // n_columns, 48 * values)
    return plan_predictor(TableShape(blocks, n_targets, groups), predictor_spec(model), capacity)


# The model, its shape, the workers; then the sample, width, direct links and experts' units.
CASES = [
    (ELMRegressor(), (500, 4), AMPLE, (500, 1024, True, 0)),
    (ELMRegressor(), (5000, 4), AMPLE, (5000, 2048, True, 0)),
    (ELMRegressor(), (50_000, 4), AMPLE, (16_384, 4096, True, 0)),
    (ELMRegressor(), (50_000, 4), Capacity(2e9), (16_384, 2048, True, 0)),
    (ELMRegressor(), (50_000, 4), Capacity(1e9), (16_384, 1024, True, 0)),
    (ELMRegressor(), (10**8, 32), AMPLE, (16_384, 2048, True, 0)),
    (ELMRegressor(solver="exact"), (10**8, 32), AMPLE, (16_384, 1024, True, 0)),
    (ELMRegressor(), (10**6, 5000), AMPLE, (4096, 1024, False, 0)),
    (ELMRegressor(3000), (10**6, 8), AMPLE, (16_384, 3000, True, 0)),
    (LLMRegressor([]), (10**6, 2000), AMPLE, (6000, 0, True, 0)),
    (HFSRRegressor(), (1024, 8), AMPLE, (1024, 1024, True, 0)),
    (HFSRRegressor(), (1025, 8), AMPLE, (1025, 128, True, 2**21)),
    (HFSRRegressor(), (10**6, 8), AMPLE, (16_384, 128, True, 2**21)),
    (HFSRRegressor(), (10**6, 8), Capacity(1e9), (16_384, 128, True, 2**20)),
    (HFSRRegressor(max_units=9000), (10**6, 30), AMPLE, (16_384, 256, True, 9000)),
    (HFSRRegressor(split="time"), (10**6, 8), AMPLE, (16_384, 1024, True, 2**21)),
    (HFSRRegressor(900), (700, 8), AMPLE, (700, 700, True, 0)),
]


@pytest.mark.parametrize(("model", "shape", "capacity", "expected"), CASES)
def test_the_sizes_whatever_the_blocks(model, shape, capacity, expected):
    for values in (2**18, 2**22):
        plan = planned(model, *shape, capacity, values=values)
        assert (plan.sample_size, plan.max_hidden, plan.direct_links, plan.expert_units) == expected


@pytest.mark.parametrize("model", [ELMRegressor(), HFSRRegressor()], ids=str)
def test_every_stage_of_an_auto_model_fits_workers_of_2_gb(model):
    for n_columns, n_targets, threads in product((8, 300, 1024, 3000), (1, 40), (1, 3, 8)):
        capacity = Capacity(2e9, threads, threads)
        plan = planned(model, 550_000, n_columns, capacity, n_targets)
        assert [need.stage for need in plan.needs if not need.fits(capacity)] == []


def test_an_auto_width_is_not_refused_even_by_a_tiny_worker():
    assert planned(ELMRegressor(), 10**6, 1000, Capacity(1e8, 4)).max_hidden == 256


def test_a_given_width_is_refused_with_one_that_fits_all_threads():
    capacity = Capacity(2e9, 8, 8)
    planned(ELMRegressor(2500), 550_000, 8, replace(capacity, threads=1))
    with pytest.raises(InputError, match="n_hidden to at most") as refusal:
        planned(ELMRegressor(2500), 550_000, 8, capacity)
    advised = ELMRegressor(int(re.search(r"--hidden (\d+)", str(refusal.value))[1]))
    assert all(need.fits(capacity) for need in planned(advised, 550_000, 8, capacity).needs)


def test_a_fit_asks_for_the_capacity_once_and_its_plan_repeats_it_elsewhere(monkeypatch, rng):
    X = rng.random((1500, 2))
    table = as_table(X, np.sin(30 * X[:, 0]) * X[:, 1], None, None, has_labels=False)
    member = HFSRRegressor(20, n_cells=12, scale=1.0, kernel="gaussian")
    spec = predictor_spec(EnsembleRegressor(member, n_members=2, random_state=0))
    capacities = iter([Capacity(3.2e8)])
    monkeypatch.setattr(Runner, "capacity", lambda _: next(capacities))
    first = fit_predictor(table, spec, WorkStore())
    again = fit_predictor(table, spec, WorkStore(), first.plan)
    assert first.plan.expert_units == 4096 < 3 * len(X)
    np.testing.assert_array_equal(again.predictor.predict(X), first.predictor.predict(X))
