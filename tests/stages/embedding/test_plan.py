"""The plan of an embedding, as a table of cases, and its replay."""

import json
from dataclasses import replace

import numpy as np
import pytest

from dmelm import ManifoldELM
from dmelm.engine.rows import as_rows
from dmelm.engine.running import Capacity, Runner
from dmelm.errors import InputError
from dmelm.kernels.embedding.dimension import Dimension
from dmelm.kernels.embedding.structure import Structure
from dmelm.model.embedding import Ensemble
from dmelm.stages.embedding.fit import fit_manifold
from dmelm.stages.embedding.layouts import LAYOUTS
from dmelm.stages.embedding.plan import Evidence, Plan, make_plan
from dmelm.stages.embedding.spec import ManifoldSpec
from dmelm.storage.work import WorkStore

from helpers import embedded, r2

FLAT = Structure((0.99, 0.95, 0.9), 1, False, 0.2, Dimension(2, "cliff", (), ()))
ROUND = replace(FLAT, flat_shares=(0.3, 0.3, 0.5), dimension=Dimension(9, "likelihood", (), ()))
LARGE = Evidence(10**6, 100, 40_000, 40_000, 3, 2, FLAT)
SMALL = Evidence(600, 100, 600, 600, 3, 2, FLAT)
CLUSTERS = replace(LARGE, width=12, structure=ROUND)
SHEETS = ["ltsa", "isomap", "tsne"]


def planned(evidence, memory=np.inf, **settings):
    return make_plan(evidence, ManifoldSpec(**settings), Capacity(memory), LAYOUTS)


def shaped(evidence=LARGE, **measures):
    return replace(evidence, structure=replace(FLAT, **measures))


# Evidence, settings, and then the layouts, kinds of landmarks and maps in the order of first use.
CASES = {
    "a large sheet": (LARGE, {}, SHEETS, "farthest regions rows", "ensemble local"),
    "a small sheet": (SMALL, {}, SHEETS, "sample farthest rows", "ensemble local"),
    "a plane": (replace(LARGE, width=2), {}, SHEETS, "farthest rows", "ensemble local"),
    "clusters": (CLUSTERS, {}, ["tsne"], "rows", "local"),
    "few rows": (replace(SMALL, structure=ROUND), {}, SHEETS, None, None),
    "round blobs": (shaped(are_blobs=True), {}, ["tsne"], "rows", "local"),
    "many groups": (shaped(n_groups=30, flat_shares=(0.5, 0.9)), {}, ["tsne"], "rows", "local"),
    "a noisy sheet": (shaped(flat_shares=(0.5, 0.9)), {}, SHEETS, None, None),
    "one-hot rows": (shaped(SMALL, gap_ratio=1.0), {}, ["tsne"], "rows", "local"),
    "labels": (LARGE, {"label_weight": 0.3}, ["tsne"], "rows", "local"),
    "a named layout": (CLUSTERS, {"layout": "isomap"}, ["isomap"], "farthest", "ensemble"),
    "given landmarks": (CLUSTERS, {"n_landmarks": 500}, ["tsne"], "farthest", "local"),
    "many landmarks": (LARGE, {"n_landmarks": 9000}, ["ltsa"], "farthest", "ensemble"),
    "no metric fit": (CLUSTERS, {"metric_fit": False}, ["ltsa"], "farthest", "ensemble"),
    "every row": (SMALL, {"every_row": True, "layout": "ltsa"}, ["ltsa"], "sample", "ensemble"),
    "given units, clusters": (CLUSTERS, {"n_hidden": 64}, ["tsne"], "rows", "ensemble"),
    "given units, a sheet": (LARGE, {"n_hidden": 64}, SHEETS, None, "ensemble"),
}


@pytest.mark.parametrize("case", CASES)
def test_what_is_tried(case):
    evidence, settings, layouts, landmarks, maps = CASES[case]
    plan = planned(evidence, **settings)
    assert [*dict.fromkeys(trial.layout for trial in plan.trials)] == layouts
    if landmarks:
        kinds = dict.fromkeys(trial.landmarks.seeding for trial in plan.trials)
        assert " ".join(kinds) == landmarks
    if maps:
        assert " ".join(dict.fromkeys(trial.forward for trial in plan.trials)) == maps
    assert plan.denoise == (layouts != ["tsne"])
    assert plan.rounds[0].unless is None
    assert all(round_.unless for round_ in plan.rounds[1:])
    assert Plan.from_json(json.loads(json.dumps(plan.to_json()))) == plan


def test_given_neighbours_are_the_only_ones_tried():
    assert {trial.n_neighbors for trial in planned(LARGE, n_neighbors=7).trials} == {7}


def test_less_memory_plans_fewer_landmarks_and_says_so():
    [ample], [scarce] = planned(CLUSTERS, 8e9).trials, planned(CLUSTERS, 7e8).trials
    assert (ample.landmarks.count, ample.cut_to_fit) == (250_000, False)
    assert (scarce.landmarks.count < 125_000, scarce.cut_to_fit) == (True, True)


def test_an_exact_solve_that_cannot_fit_is_refused():
    everything = replace(LARGE, sample_size=10**6, n_distinct=10**6)
    with pytest.raises(InputError, match="1,000,000 rows needs about"):
        planned(everything, 1e9, every_row=True)


def clusters(n_rows):
    groups = np.arange(n_rows) % 8
    return np.random.default_rng(0).normal(size=(n_rows, 12)) + 9 * np.eye(12)[groups], groups


def test_memory_is_asked_for_once_and_a_replay_needs_none(monkeypatch):
    X, spec, answers = clusters(3000)[0], ManifoldSpec(), [Capacity(454e6)]
    monkeypatch.setattr(Runner, "capacity", lambda _: answers.pop())
    first, search = fit_manifold(as_rows(X), spec, WorkStore())
    assert len(first.landmarks) < 2000
    plan = Plan.from_json(json.loads(json.dumps(search.plan.to_json())))
    again, _ = fit_manifold(as_rows(X), spec, WorkStore(), plan=plan)
    np.testing.assert_array_equal(again(X), first(X))


def test_given_units_map_clusters_by_the_ensemble():
    X, groups = clusters(1500)
    model = ManifoldELM(layout="tsne", n_hidden=64, n_members=2, random_state=0)
    _, warned = embedded(model, X[:1000])
    assert isinstance(model._state.embedder.map, Ensemble)
    assert (model.n_hidden_, model.n_members_, warned) == (64, 2, "")
    centres = np.array([model.transform(X[group:1000:8]).mean(axis=0) for group in range(8)])
    gaps = np.linalg.norm(model.transform(X[1000:])[:, None] - centres, axis=2)
    assert np.mean(gaps.argmin(axis=1) == groups[1000:]) > 0.99


@pytest.mark.slow
def test_given_units_map_a_long_sheet_by_the_ensemble():
    rng = np.random.default_rng(0)
    turn, height = np.pi * np.sqrt(rng.uniform(2.25, 132, 60_000)), rng.uniform(0, 100, 60_000)
    X = np.c_[turn * np.cos(turn), height, turn * np.sin(turn)] + rng.normal(0, 0.2, (60_000, 3))
    model = ManifoldELM(n_hidden=500, n_members=1, manifold_penalty=0, random_state=0)
    embedding, _ = embedded(model, X)
    assert (model.n_hidden_, model.n_landmarks_ > 2500) == (500, True)
    assert r2(np.c_[turn**2, height], embedding).min() > 0.9
