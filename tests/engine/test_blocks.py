import pickle

import dask.array as da
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from dmelm.engine.apply import apply_to_rows
from dmelm.engine.passes import Pass
from dmelm.engine.rows import as_rows
from dmelm.engine.running import Runner, watching
from dmelm.engine.sample import gather_sample
from dmelm.errors import InputError
from dmelm.kernels.layers import draw_units, hidden
from dmelm.kernels.moments import accumulate
from dmelm.kernels.randomness import sample_positions

from helpers import ragged

X = np.random.default_rng(0).standard_normal((300, 4))
UNITS = draw_units(X, 10, scale=1, seed=0)
heights = st.lists(st.integers(0, 300), max_size=12).map(
    lambda cuts: tuple(np.diff([0, *sorted(cuts), 300]).tolist())
)


def sample_of(data, size):
    return gather_sample(Runner(), "sample", as_rows(data).array, size, seed=1).compute().rows


@given(heights, st.sampled_from([1, 3, 4]))
def test_the_sample_is_the_same_rows_for_any_chunking(rows, columns):
    sample = sample_of(da.from_array(X, chunks=(rows, columns)), 50)
    np.testing.assert_array_equal(sample, X[sample_positions(300, 50, seed=1)])


@given(heights, heights)
def test_a_tree_over_differently_chunked_arrays_gives_the_covariance(of_rows, of_targets):
    rows = as_rows(da.from_array(X, chunks=(of_rows, 2))).array
    moments = Pass(block_moments, rows, da.from_array(X**2, chunks=(of_targets, 1)))
    expected = np.cov(np.hstack([hidden(UNITS, X), X**2]).T, ddof=0)
    np.testing.assert_allclose(
        moments.reduce(Runner(), "sum").compute().cross / 300, expected, atol=1e-12
    )


def block_moments(_start, rows, targets):
    return accumulate(UNITS, rows, targets)


def test_progress_counts_each_block_on_workers(client):
    seen = []
    with watching(seen.append):
        sample_of(ragged(X), 50)
    assert [progress.done for progress in seen] == [0, 1, 2, 3, 4, 4]


@pytest.mark.parametrize(("value", "word"), [(np.nan, "NaN"), (-np.inf, "infinity")])
def test_a_bad_value_is_named_by_row_and_column(value, word):
    values = np.zeros((1_300_000, 3), np.float32)
    values[1_234_567, 2] = value
    for data in (values, da.from_array(values, chunks=(500_000, 2))):
        with pytest.raises(InputError, match=f"{word} in row 1,234,567, column 2"):
            sample_of(data, 10)


class BigModel:
    def __init__(self):
        self.table = np.ones(6_250_000)

    def __call__(self, rows):
        return (rows[:, :2] * self.table[0]).astype(np.float32)


def test_a_big_model_is_in_the_graph_once_and_the_lazy_dtype_is_true():
    result = apply_to_rows(BigModel(), da.ones((2000, 4), chunks=(10, 4)))
    sizes = [len(pickle.dumps(item)) for item in dict(result.dask).values()]
    assert result.numblocks == (200, 1)
    assert 50e6 < sum(sizes) < 55e6
    assert result.dtype == result.compute().dtype == np.float32
