import numpy as np
import pytest
from scipy.spatial import KDTree
from sklearn.datasets import make_swiss_roll

from dmelm import datasets

SHEETS = [datasets.swiss_roll, datasets.s_curve, datasets.plane]


@pytest.mark.parametrize("generate", [*SHEETS, datasets.ring])
def test_lazy_rows_equal_those_in_memory_for_any_length(generate):
    options = {"noise": 0.1, "n_features": 6, "dtype": "float32", "random_state": 3}
    eager, lazy = generate(3000, **options), generate(10**7, chunks=777, **options)
    for values, endless in zip(eager, lazy, strict=True):
        assert endless.dtype == values.dtype
        np.testing.assert_allclose(endless[:3000].compute(), values, rtol=1e-6)


@pytest.mark.parametrize("generate", SHEETS)
def test_coordinates_keep_short_distances(generate):
    X, coordinates = generate(5000, n_features=7)
    distances, pairs = KDTree(X).query(X, [2])
    apart = np.linalg.norm(coordinates - coordinates[pairs[:, 0]], axis=1)
    np.testing.assert_allclose(apart, distances[:, 0], rtol=0.01)


def test_the_roll_is_scikit_learns():
    ours, theirs = datasets.swiss_roll(50_000)[0], make_swiss_roll(50_000, random_state=0)[0]
    assert KDTree(ours).query(theirs)[0].max() < 0.6
    np.testing.assert_allclose(ours.mean(axis=0), theirs.mean(axis=0), atol=0.15)


def test_density_falls_by_the_ratio_asked_for():
    counts = np.histogram(datasets.swiss_roll(400_000, density_ratio=100)[1][:, 0], 20)[0]
    assert counts[0] / counts[-1] == pytest.approx(100 ** (19 / 20), rel=0.1)
