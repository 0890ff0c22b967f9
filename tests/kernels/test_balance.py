"""Balancing a table's columns: when it is done, what each column counts for, and its inverse."""

import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.datasets import load_digits

from dmelm import datasets
from dmelm.kernels.embedding.balancing import fit_balance
from dmelm.kernels.embedding.columns import FeatureGroup
from dmelm.kernels.projection import centring

MIXED = (
    FeatureGroup("income", "number"),
    FeatureGroup("age", "number"),
    FeatureGroup("complained", "number"),
    FeatureGroup("town", "labels", 3),
    FeatureGroup("text", "vector", 4),
)


def numbers(rows):
    return [FeatureGroup(f"x{place}", "number") for place in range(rows.shape[1])]


@pytest.fixture
def mixed(rng):
    towns = np.eye(3)[rng.choice(3, 1000, p=[0.7, 0.29, 0.01])]
    columns = (rng.lognormal(10, 1, 1000), rng.normal(45, 12, 1000), rng.random(1000) < 0.01)
    return np.column_stack([*columns, towns, rng.normal(0, 30, (1000, 4))])


def test_each_column_has_one_vote(mixed):
    balanced = fit_balance(mixed, MIXED)(mixed)
    assert balanced[:, :2].var(axis=0) == pytest.approx(1)
    assert np.ptp(balanced[:, 2]) == pytest.approx(1)
    assert pdist(np.unique(balanced[:, 3:6], axis=0)) == pytest.approx(1)
    assert balanced[:, 6:].var(axis=0).sum() == pytest.approx(1)


def test_a_unit_changes_nothing_and_a_wild_value_little(mixed):
    balanced, other = fit_balance(mixed, MIXED)(mixed), mixed.copy()
    other[:, 1] = 12 * other[:, 1] + 1000
    np.testing.assert_allclose(fit_balance(other, MIXED)(other), balanced, atol=1e-9)
    other[0, 0] = 1e9
    assert np.abs(fit_balance(other, MIXED)(other) - balanced)[1:].max() < 0.5


def test_a_balanced_projection_restores_its_rows(mixed):
    projection = centring(mixed, balance=fit_balance(mixed, MIXED))
    np.testing.assert_allclose(projection.restore(projection(mixed)), mixed, atol=1e-6)


ONE_UNIT = {
    "roll": lambda rng: datasets.swiss_roll(500)[0] + 100,
    "roll and noise": lambda rng: np.c_[datasets.swiss_roll(500)[0], rng.normal(0, 0.01, (500, 4))],
    "pixels": lambda rng: load_digits().data,
    "dim pixels": lambda rng: 200 + rng.normal(size=(500, 60)) * np.geomspace(0.1, 15, 60),
    "counts": lambda rng: rng.poisson(rng.lognormal(-1, 2, 300) * rng.lognormal(0, 1, (500, 1))),
    "components": lambda rng: rng.normal(size=(500, 20)) * np.geomspace(100, 0.1, 20),
}


@pytest.mark.parametrize("name", ONE_UNIT)
def test_numbers_in_one_unit_are_left_alone_and_keep_their_shape_beside_a_label(name, rng):
    rows = ONE_UNIT[name](rng)
    assert fit_balance(rows, numbers(rows)) is None
    table = np.c_[rows, np.eye(2)[rng.integers(2, size=len(rows))]]
    balanced = fit_balance(table, [*numbers(rows), FeatureGroup("side", "labels", 2)])(table)
    assert np.corrcoef(pdist(balanced[:50, :-2]), pdist(rows[:50]))[0, 1] == pytest.approx(1)


def test_numbers_in_several_units_are_balanced(mixed):
    rows = mixed[:, :2]
    assert fit_balance(rows, numbers(rows))(rows).std(axis=0) == pytest.approx(1)
