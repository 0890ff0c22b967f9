"""A warning means that the result is poor."""

import re

import numpy as np
import pytest
from sklearn.datasets import load_digits

from dmelm import ManifoldELM, datasets

from helpers import embedded

DIGITS = load_digits().data[:700]


def blobs(n_rows, n_groups, n_columns):
    noise = np.random.default_rng(0).standard_normal((n_rows, n_columns))
    return noise + 10 * np.eye(n_columns)[np.arange(n_rows) % n_groups]


@pytest.mark.parametrize(
    "X", [DIGITS, blobs(2600, 2, 20), blobs(600, 12, 20)], ids=["digits", "2 blobs", "12 blobs"]
)
def test_a_good_map_of_clusters_has_no_warning(X):
    model = ManifoldELM(random_state=0)
    assert embedded(model, X)[1] == ""
    assert model.layout_ == "tsne"


def test_noise_that_the_projection_drops_is_no_flaw_of_a_sheet():
    X, _ = datasets.plane(600, sides=(6, 6), n_features=60)
    model = ManifoldELM(n_members=1, random_state=0)
    assert embedded(model, X + np.random.default_rng(0).normal(0, 0.8, X.shape))[1] == ""
    assert model.trustworthiness_ < 0.95


def test_a_cloud_without_groups_is_named():
    cloud = np.random.default_rng(0).standard_normal((600, 20))
    assert "no clear groups" in embedded(ManifoldELM(random_state=0), cloud)[1]


def test_clusters_forced_into_a_sheet_warn_with_the_models_own_trustworthiness():
    model = ManifoldELM(layout="isomap", n_neighbors=10, n_members=1, random_state=0)
    [quoted] = re.findall(r"trustworthiness is ([\d.]+),", embedded(model, DIGITS)[1])
    assert quoted == f"{model.trustworthiness_:.3f}"


def test_clusters_on_too_few_landmarks_warn():
    X, _ = datasets.plane(600, sides=(1, 1, 1, 1), n_features=5)
    model = ManifoldELM(4, layout="tsne", n_landmarks=6, random_state=0)
    assert "Try more landmarks" in embedded(model, X)[1]
