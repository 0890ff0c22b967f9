"""Measures of an embedding's quality, for NumPy, dask and zarr arrays of any length.

Each is computed within a uniform sample of `sample_size` rows, drawn by `random_state`, and so
is exact for fewer rows than that. Except in `neighbor_recall`, neighbours are neighbours within
the sample: compare figures only at one `sample_size`. No step holds a matrix of all pairs.

Examples
--------
>>> from dmelm import datasets
>>> X, truth = datasets.swiss_roll(10**6, chunks=10**5)
>>> score = trustworthiness(X, truth, sample_size=1000)
>>> bool(score > 0.999 > 0.001 > score.standard_error)
True
"""

from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist

from dmelm.engine.apply import apply_to_pairs
from dmelm.engine.rows import as_blocks, as_rows, is_lazy
from dmelm.engine.running import Runner
from dmelm.engine.sample import gather_together
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding import quality
from dmelm.kernels.embedding.isomap import geodesics
from dmelm.stages.embedding.recall import neighbor_recalls

__all__ = [
    "Estimate",
    "affine_r2",
    "continuity",
    "local_distortion",
    "neighbor_recall",
    "procrustes_error",
    "residual_variance",
    "trustworthiness",
]

_SAMPLE_SIZE = 5000
_PATH_SOURCES = 300
_JACKKNIFE_GROUPS = 10


class Estimate(float):
    """A number with its `standard_error`: about how much another sample of rows would move it."""

    standard_error: float

    def __new__(cls, value: float, standard_error: float = 0.0) -> Self:
        estimate = super().__new__(cls, value)
        estimate.standard_error = float(standard_error)
        return estimate


def trustworthiness(
    X: Any,
    embedding: Any,
    *,
    n_neighbors: int = 10,
    sample_size: int = _SAMPLE_SIZE,
    random_state: int = 0,
) -> Estimate:
    """1 when neighbours in the embedding are neighbours in `X`, as in scikit-learn."""
    rows, coordinates = _sample(X, embedding, sample_size, random_state, n_neighbors)
    return mean_of(quality.rank_scores(quality.cross_ranks(rows, coordinates, n_neighbors)))


def continuity(
    X: Any,
    embedding: Any,
    *,
    n_neighbors: int = 10,
    sample_size: int = _SAMPLE_SIZE,
    random_state: int = 0,
) -> Estimate:
    """1 when rows that are neighbours in `X` stay neighbours in the embedding."""
    return trustworthiness(
        embedding, X, n_neighbors=n_neighbors, sample_size=sample_size, random_state=random_state
    )


def neighbor_recall(
    X: Any,
    embedding: Any,
    *,
    n_neighbors: int = 10,
    sample_size: int = _SAMPLE_SIZE,
    random_state: int = 0,
) -> Estimate:
    """The share of a row's nearest in `X` that are among its nearest in the embedding.

    Here the sample is only of queries, whose neighbours are sought among all rows. That reads both
    arrays twice, and takes time in proportion to `sample_size`.
    """
    runner, arrays = _checked(X, embedding, sample_size, n_neighbors)
    return mean_of(neighbor_recalls(runner, arrays, n_neighbors, sample_size, random_state))


def residual_variance(
    X: Any,
    embedding: Any,
    *,
    n_neighbors: int = 10,
    sample_size: int = _SAMPLE_SIZE,
    random_state: int = 0,
) -> Estimate:
    """``1 - r²`` between shortest paths through the neighbour graph and embedded distances.

    Paths start from about 300 rows. Pairs with no path between them are left out.
    """
    rows, coordinates = _sample(X, embedding, sample_size, random_state, n_neighbors)
    sources = np.arange(0, len(rows), max(len(rows) // _PATH_SOURCES, 1))
    paths = geodesics(rows, n_neighbors, sources)
    paths[np.arange(len(sources)), sources] = np.inf

    def unexplained(paths: Array, distances: Array) -> float:
        joined = np.isfinite(paths)
        return float(1 - np.corrcoef(paths[joined], distances[joined])[0, 1] ** 2)

    return _jackknife(unexplained, paths, cdist(coordinates[sources], coordinates))


def procrustes_error(
    truth: Any,
    embedding: Any,
    *,
    scaling: bool = True,
    sample_size: int = 100_000,
    random_state: int = 0,
) -> Estimate:
    """The share of the truth's variance left after the best shift, rotation and reflection.

    With `scaling` the embedding is resized too, which gives SciPy's disparity.
    """

    def disparity(truth: Array, coordinates: Array) -> float:
        truth, coordinates = (values - values.mean(axis=0) for values in (truth, coordinates))
        overlap = np.linalg.norm(truth.T @ coordinates, "nuc")
        size, found_size = np.sum(truth**2), np.sum(coordinates**2)
        return max(
            float(1 - (overlap**2 / found_size if scaling else 2 * overlap - found_size) / size), 0
        )

    return _jackknife(disparity, *_sample(truth, embedding, sample_size, random_state))


def affine_r2(
    truth: Any, embedding: Any, *, sample_size: int = 1_000_000, random_state: int = 0
) -> Array:
    """R² of each true coordinate under the best affine map from the embedding."""
    return quality.affine_r2(*_sample(truth, embedding, sample_size, random_state))


def local_distortion(
    X: Any,
    embedding: Any,
    *,
    n_neighbors: int = 10,
    sample_size: int = _SAMPLE_SIZE,
    random_state: int = 0,
) -> Any:
    """For every row, the RMS of ``stretch - 1`` over its distances to its nearest sampled rows.

    A lazy input gives a lazy dask array.
    """
    others, coordinates = _sample(X, embedding, sample_size, random_state, n_neighbors)
    measure = partial(
        quality.local_distortion,
        others=others,
        their_coordinates=coordinates,
        n_neighbors=n_neighbors,
    )
    return apply_to_pairs(measure, _as_columns(X), _as_columns(embedding))


def mean_of(values: Array) -> Estimate:
    return Estimate(values.mean(), values.std() / np.sqrt(len(values)))


def _jackknife(measure: Callable[[Array, Array], float], first: Array, second: Array) -> Estimate:
    count = min(_JACKKNIFE_GROUPS, len(first))
    groups = np.arange(len(first)) % count
    without = [measure(first[groups != group], second[groups != group]) for group in range(count)]
    return Estimate(measure(first, second), np.sqrt((count - 1) * np.var(without)))


def _as_columns(data: Any) -> Any:
    array = as_blocks(data) if is_lazy(data) else np.asarray(data)
    return array[:, None] if array.ndim == 1 else array


def _checked(first: Any, second: Any, size: int, n_neighbors: int) -> tuple[Runner, Any]:
    both = [as_rows(_as_columns(data)) for data in (first, second)]
    if both[0].n_rows != both[1].n_rows:
        raise InputError(f"the arrays have {both[0].n_rows:,} and {both[1].n_rows:,} rows")
    if not 0 < 2 * n_neighbors < min(size, both[0].n_rows):
        raise InputError(
            f"n_neighbors={n_neighbors} must be at least 1 and under half of "
            f"the {min(size, both[0].n_rows)} rows that are measured"
        )
    runner = Runner(in_process=not (is_lazy(first) or is_lazy(second)))
    return runner, tuple(rows.array for rows in both)


def _sample(first: Any, second: Any, size: int, seed: int, n_neighbors: int = 1) -> list[Array]:
    runner, arrays = _checked(first, second, size, n_neighbors)
    samples = gather_together(runner, "sample", arrays, size, seed)
    return [sample.astype(np.float64) for sample in samples]
