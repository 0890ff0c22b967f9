"""The choice between classes and a regression, from all rows of the targets."""

import dask.array as da
import numpy as np
import pandas as pd
import pytest

from dmelm.engine.running import Runner
from dmelm.stages.preprocessing.task import find_task, spelled_as
from dmelm.storage.work import WorkStore


def task_of(values, *arguments, n_blocks=7):
    blocks = da.from_array(np.asarray(values), (len(values) // n_blocks + 1, *np.shape(values)[1:]))
    return find_task(Runner(in_process=True), blocks, *arguments)


@pytest.mark.parametrize("n_values", [73, 12])
@pytest.mark.parametrize("dtype", [int, float, object])
def test_rare_whole_amounts_among_zeros_are_a_regression(rng, n_values, dtype):
    y = np.zeros(40_000, int)
    y[rng.choice(40_000, 80, replace=False)] = np.resize(rng.choice(9000, n_values) + 100, 80)
    assert task_of(y.astype(dtype)).name == "regression"


@pytest.mark.parametrize(
    ("counts", "name"),
    [
        ({0: 63878, 1: 643, 2: 27}, "regression"),
        ({0: 9000, 1: 900, 2: 100}, "regression"),
        ({0: 1480, 1: 444, 2: 67, 3: 7}, "regression"),
        ({0: 900, 1: 90, 2: 9, 5: 1}, "regression"),
        ({0: 90, 1: 72, 2: 29, 3: 8, 4: 1}, "regression"),
        ({3: 10, 4: 53, 5: 681, 6: 638, 7: 199, 8: 18}, "regression"),
        ({0: 500, 1: 490, 2: 480}, "classification"),
        ({0: 800, 1: 150, 2: 50}, "classification"),
        ({0: 950, 1: 26, 2: 24}, "classification"),
        ({0: 9990, 1: 10}, "classification"),
        ({0: 9990, 5000: 10}, "classification"),
        ({200: 9900, 301: 40, 404: 40, 500: 20}, "classification"),
        ({1: 4558, 2: 5, 3: 17, 4: 890, 5: 326, 6: 1, 7: 1}, "classification"),
    ],
)
def test_counts_are_told_from_codes_and_the_guess_is_said(rng, counts, name):
    found = task_of(rng.permutation(np.repeat(list(counts), list(counts.values()))))
    assert found.name == name
    assert found.n_columns == (len(counts) if found.has_labels else 1)
    assert len(found.notices) == (len(counts) > 2)


def test_one_fraction_or_one_rare_class_anywhere_counts():
    y = np.arange(50_000.0) % 2
    y[31_337] = 0.5
    assert task_of(y).name == "regression"
    y[31_337], y[5] = 7, np.nan
    assert task_of(np.c_[y, y > 0], "classification").n_columns == 5


def test_a_stored_choice_is_not_made_again(tmp_path):
    store = WorkStore.open(tmp_path / "work")
    assert task_of([0, 1, 1, 0], None, store, "one").has_labels
    assert task_of([0.5, 1.5, 2.25], None, store, "one").has_labels
    assert not task_of([0.5, 1.5, 2.25], None, store, "another").has_labels


def test_each_class_gets_its_commonest_spelling():
    y = np.array(["True", "True", "TRUE", "2", "2", "2.0", None, "e\u0301", "007", "7"], object)
    found = task_of(y)
    assert found.classes == (("007", "2", "7", "True", "\xe9"),)
    spelled = spelled_as(da.from_array(y, 4), found.classes).compute()
    assert spelled.tolist() == ["True"] * 3 + ["2"] * 3 + [None, "\xe9", "007", "7"]


@pytest.mark.parametrize(
    ("classes", "values", "expected"),
    [
        (["1", "2"], [2.0, np.nan, 3.0], ["2", None, "3"]),
        (["False", "True"], [1, 0], ["True", "False"]),
        (["0", "1"], [True, False], ["1", "0"]),
        (["2", "2.0"], ["2.0", "2"], ["2.0", "2"]),
        (["e\u0301", "a"], ["\xe9"], ["e\u0301"]),
    ],
)
def test_true_values_are_spelled_as_a_models_classes(classes, values, expected):
    assert spelled_as(da.from_array(np.array(values)), [classes]).compute().tolist() == expected


def test_bins_are_classes():
    found = task_of(np.asarray(pd.cut(np.arange(30), [-1, 9, 19, 29])))
    assert found.classes == (("(-1, 9]", "(19, 29]", "(9, 19]"),)
