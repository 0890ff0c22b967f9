"""Labels keep their type on the way from any library to a stored model."""

import json

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from dmelm.kernels.prediction.labels import label_array, restored, storable

LARGE = 2**60 + 1


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        (pd.Series([LARGE, 2], dtype="Int64"), [LARGE, 2]),
        (pd.Series([LARGE, 2], dtype="int64[pyarrow]"), [LARGE, 2]),
        (pd.Series([LARGE, 2], dtype="Int64").astype("category"), [LARGE, 2]),
        (pd.array([True, False], dtype="boolean"), [True, False]),
        (pd.Series([True, False], dtype="bool[pyarrow]"), [True, False]),
        (pd.Categorical([True, False]), [True, False]),
        (pa.chunked_array([[LARGE], [2]]), [LARGE, 2]),
        (pd.DataFrame({"a": [1, 2], "b": [3, 4]}, dtype="Int64"), [[1, 3], [2, 4]]),
    ],
)
def test_integers_and_booleans_stay_so(labels, expected):
    np.testing.assert_array_equal(label_array(labels), np.array(expected), strict=True)


def test_a_gap_stays_a_gap():
    for dtype in ("Int64", "boolean", "category"):
        assert pd.isna(label_array(pd.Series([1, None], dtype=dtype))).tolist() == [False, True]


@pytest.mark.parametrize(
    "bins",
    [
        pd.cut([1, 5], [0, 2, 9]),
        pd.cut([1.0, 5.0], [-np.inf, 2.5, np.inf], right=False),
        pd.cut(pd.to_datetime(["2020-01-01", "2021-01-01"]), 2),
    ],
)
def test_bins_are_stored_as_json_and_come_back_equal(bins):
    values, dtype = json.loads(json.dumps(storable(label_array(bins))))
    assert restored(values, dtype).tolist() == list(bins)
