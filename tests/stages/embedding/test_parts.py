"""Landmarks, a layout and a map that the package has never heard of."""

from dataclasses import dataclass, replace

import numpy as np
import pytest

from dmelm import ManifoldELM, datasets, load, save
from dmelm.engine.rows import as_rows
from dmelm.engine.running import task
from dmelm.kernels.embedding.candidates import Layouts, describe, landmark_patches
from dmelm.kernels.embedding.landmarks import LandmarkPlan, Landmarks
from dmelm.stages.embedding.fit import fit_manifold
from dmelm.stages.embedding.landmarks import LANDMARKS
from dmelm.stages.embedding.landmarks.base import POINTS, finished_sets
from dmelm.stages.embedding.layouts import LAYOUTS
from dmelm.stages.embedding.layouts.base import CANDIDATES, Attempt, Layout
from dmelm.stages.embedding.maps import MAPS
from dmelm.stages.embedding.maps.base import Backward, Forward, MapFitter
from dmelm.stages.embedding.plan import Plan, Round, Trial
from dmelm.stages.embedding.spec import ManifoldSpec
from dmelm.storage.work import WorkStore

from helpers import embedded, r2

X, TRUTH = datasets.plane(400, n_features=4)


def every_third_row(context, count):
    def take(prepared):
        return Landmarks(LandmarkPlan(count, "toy"), prepared.points[::3][:count])

    return finished_sets(context, context.work(POINTS, take, context.prepared))[0]


class FirstAxes(Layout):
    name = "toy"

    def attempt(self, context, landmarks, n_neighbors):
        inputs = (context.prepared, landmarks.work)
        return Attempt(landmarks, context.work(CANDIDATES, self.cut, *inputs, size=n_neighbors))

    def caption(self, chosen, metric_fit):
        return "The first two principal components."

    def cut(self, prepared, landmarks, size):
        patches = landmark_patches(landmarks, size, 2)
        labels, placed = np.zeros(len(landmarks.points), int), prepared.validation[:, :2]
        candidate = describe(self.name, prepared, landmarks, patches, labels, placed, 0.0)
        return Layouts((candidate,), (landmarks.points[:, :2],), labels)


@dataclass
class Affine:
    matrix: np.ndarray
    width: int = 0

    @classmethod
    def fit(cls, inputs, outputs):
        return cls(np.linalg.lstsq(np.c_[inputs, np.ones(len(inputs))], outputs)[0])

    def __call__(self, points):
        return points @ self.matrix[:-1] + self.matrix[-1]


@dataclass
class FullTrust:
    projection: object

    def __call__(self, rows):
        return np.ones(len(rows))


class AffineFitter(MapFitter):
    def forward(self, context, entry):
        def fit(points, coordinates):
            return Forward(Affine.fit(points, coordinates), points, coordinates, np.zeros(2), 0.0)

        return task(fit, entry.landmarks.work.value.points, entry.layout.value.coordinates)

    def backward(self, context, entry, forward):
        def fit(projection, forward):
            inverse = Affine.fit(forward.coordinates, forward.landmarks)
            return Backward(FullTrust(projection), inverse, 0.0)

        return task(fit, context.prepared.value.projection, forward)


@pytest.fixture(autouse=True)
def registered(monkeypatch):
    monkeypatch.setitem(LANDMARKS, "toy", every_third_row)
    monkeypatch.setitem(LAYOUTS, "toy", FirstAxes())
    monkeypatch.setitem(MAPS, "toy", AffineFitter())


@pytest.mark.parametrize(
    ("landmarks", "layout", "forward", "backward"),
    [
        ("toy", "ltsa", "ensemble", "ensemble"),
        ("toy", "isomap", "local", "local"),
        ("farthest", "toy", "local", "ensemble"),
        ("farthest", "ltsa", "toy", "toy"),
        ("farthest", "ltsa", "toy", "local"),
        ("toy", "toy", "toy", "toy"),
    ],
)
def test_toy_parts_work_with_each_other_and_with_the_packages(landmarks, layout, forward, backward):
    centres = LandmarkPlan(120, "farthest")
    trial = Trial(replace(centres, seeding=landmarks), layout, 8, forward, backward)
    plan = Plan(len(X), 2, False, True, (centres,), len(X), None, (Round((trial,)),))
    spec = ManifoldSpec(n_members=1, n_hidden=32)
    manifold, search = fit_manifold(as_rows(X), spec, WorkStore(), plan=plan)
    assert (search.chosen.seeding, search.chosen.layout) == (landmarks, layout)
    assert isinstance(manifold.embedder.map, Affine) == (forward == "toy")
    assert r2(TRUTH, manifold(X)).min() > 0.99
    assert np.abs(manifold.rows_at(manifold(X)) - X).mean() < 0.01 * X.std()
    assert manifold.trust(X).mean() > 0.3


def test_a_toy_layout_is_planned_for_by_name_and_its_model_loads_without_it(tmp_path):
    model = ManifoldELM(layout="toy", n_neighbors=6, n_members=1, random_state=0)
    embedding, _ = embedded(model, X)
    save(model, tmp_path / "model")
    del LAYOUTS["toy"]
    loaded = load(tmp_path / "model")
    LAYOUTS["toy"] = FirstAxes()
    assert loaded.layout_ == "toy"
    assert r2(TRUTH, embedding).min() > 0.999
    np.testing.assert_array_equal(loaded.transform(X), embedding)
