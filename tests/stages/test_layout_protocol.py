"""A layout that the package has never heard of."""

import numpy as np

from dmelm import ManifoldELM, datasets, load, save
from dmelm.engine.running import task
from dmelm.kernels.embedding.candidates import Layouts, describe, landmark_patches
from dmelm.stages.embedding.layouts import LAYOUTS
from dmelm.stages.embedding.layouts.base import Layout, grid_search

from helpers import embedded, r2


class FirstAxes(Layout):
    name = "first axes"

    def search(self, context):
        return grid_search(context, self.name, self.trial)

    def trial(self, context, plan, n_neighbors):
        return task(self.cut, context.prepared.value, context.landmarks[plan].value, n_neighbors)

    def cut(self, prepared, landmarks, n_neighbors):
        patches = landmark_patches(landmarks, n_neighbors, 2)
        labels, placed = np.zeros(len(landmarks.points), int), prepared.validation[:, :2]
        candidate = describe(self.name, prepared, landmarks, patches, labels, placed, 0.0)
        return Layouts((candidate,), (landmarks.points[:, :2],), labels)


def test_a_new_layout_fits_saves_and_loads(tmp_path, monkeypatch):
    X, truth = datasets.plane(300, n_features=4)
    model = ManifoldELM(layout="first axes", n_neighbors=6, n_members=1, random_state=0)
    with monkeypatch.context() as patch:
        patch.setitem(LAYOUTS, FirstAxes.name, FirstAxes())
        embedding, _ = embedded(model, X)
    save(model, tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.layout_ == "first axes"
    assert r2(truth, embedding).min() > 0.999
    np.testing.assert_array_equal(loaded.transform(X), embedding)
