"""The experts' metric: a linear map that lowers the leave-one-out error in small neighbourhoods."""

import numpy as np

from dmelm.kernels.arrays import Array, squared_norms
from dmelm.kernels.examples import Examples

# Each step inverts a `BATCH` of kernel matrices of this side, which keeps the search to a second.
NEIGHBORS = 128
ROUNDS, STEPS, BATCH = 6, 8, 8
# Adam's steps: for a column's scale, a mixture of columns, and the kernel's scale and ridge.
COLUMN_STEP, MIXING_STEP, KERNEL_STEP = 0.15, 0.1, 0.3
# A smaller ridge would leave those matrices singular where rows nearly repeat.
MIN_RIDGE = 1e-6


def learn_metric(rows: Examples, start: Array, rng: np.random.Generator) -> tuple[Array, float]:
    """Return a map of the rows under which kernel ridges on few neighbours fit well, and its gain.

    Each column's scale moves from the first step, and mixtures of columns join after a round.
    Neighbourhoods are drawn anew in each round, in the metric so far. The gain is the share of the
    targets' squares that the last round explains.
    """
    metric, width = start.copy(), len(start)
    kernel = np.log([1.0, 0.1])
    columns, mixing, kernels = Adam(), Adam(), Adam()
    for done in range(ROUNDS):
        pace, error, total = min(1, 2 * (1 - done / ROUNDS)), 0.0, 1e-300
        for places in np.split(_neighborhoods(rows.rows @ metric, rng), STEPS):
            near = rows[places]
            left, by_metric, by_kernel = _error(near, metric, *np.exp(kernel))
            error, total = error + left, total + np.sum(near.weights * squared_norms(near.targets))
            turn = mixing.step(metric.T @ by_metric) * MIXING_STEP / np.sqrt(width)
            stretch = columns.step(np.sum(metric * by_metric, axis=1)) * COLUMN_STEP
            if done:
                metric = metric + pace * metric @ turn
            metric = np.exp(pace * stretch)[:, None] * metric
            kernel += pace * KERNEL_STEP * kernels.step(by_kernel)
            kernel[1] = max(kernel[1], np.log(MIN_RIDGE))
    return metric, float(1 - error / total)


def _neighborhoods(points: Array, rng: np.random.Generator) -> Array:
    """Return a round's neighbourhoods, as the places of the points nearest to random ones."""
    count, norms = min(NEIGHBORS, len(points)), squared_norms(points)
    # On a grid many distances tie, and rounding must not decide between them.
    jitter = rng.uniform(1, 1.01, len(points))
    floor, found = 1e-9 * norms.mean(), []
    for centre in points[rng.integers(len(points), size=STEPS * BATCH)]:
        squares = (norms + points @ (-2 * centre) + (centre @ centre + floor)) * jitter
        found.append(np.sort(np.argpartition(squares, count - 1)[:count]))
    return np.array(found)


def _error(near: Examples, metric: Array, scale: float, ridge: float) -> tuple[float, Array, Array]:
    """Return the leave-one-out error, and its log's gradients by the metric and by the kernel.

    The arrays of `near` have a first axis of neighbourhoods. The kernel is Matérn's 3/2, with a
    length of each neighbourhood's spread over `scale`. Its gradient is by log scale and log ridge.
    """
    rows = near.rows - near.rows.mean(axis=1, keepdims=True)
    points = rows @ metric
    spreads = squared_norms(points).mean(axis=1)[:, None, None]
    factors = scale / np.sqrt(spreads + 1e-12 * np.sum(metric**2))
    points *= factors
    norms = squared_norms(points)
    r = np.sqrt(np.maximum(norms[:, :, None] + norms[:, None] - 2 * points @ points.mT, 0))
    decay, ridges, diagonal = np.exp(-r), ridge / near.weights, np.arange(r.shape[1])
    gram = (1 + r) * decay
    gram[:, diagonal, diagonal] += ridges
    inverse = np.linalg.inv(gram)
    duals, pivots = inverse @ near.targets, inverse[:, diagonal, diagonal, None]
    errors = duals / pivots
    pulls = near.weights[..., None] * errors / pivots
    crossed = (inverse @ pulls) @ duals.mT
    by_gram = (
        (inverse * np.sum(2 * pulls * errors, axis=2)[:, None]) @ inverse - crossed - crossed.mT
    )
    error = float(np.sum(near.weights * squared_norms(errors)))
    by_gram /= error + 1e-300
    by_square = by_gram * decay
    by_points = 2 * (by_square @ points - by_square.sum(axis=2, keepdims=True) * points)
    by_scale = np.sum(by_points * points, axis=(1, 2), keepdims=True)
    # The length follows the spread, so stretching all axes alike changes nothing.
    by_points -= by_scale * points / (scale**2 * r.shape[1])
    by_metric = np.tensordot(rows, factors * by_points, ((0, 1), (0, 1)))
    by_ridge = np.sum(by_gram[:, diagonal, diagonal] * ridges)
    return error, by_metric, np.array([by_scale.sum(), by_ridge])


class Adam:
    """Kingma and Ba's steps of about unit size, down noisy gradients."""

    def __init__(self) -> None:
        self._count = 0
        self._mean = self._square = np.zeros(())

    def step(self, gradient: Array) -> Array:
        self._count += 1
        self._mean = 0.7 * self._mean + 0.3 * gradient
        self._square = 0.95 * self._square + 0.05 * gradient**2
        size = np.sqrt(self._square / (1 - 0.95**self._count))
        return np.asarray(-self._mean / (1 - 0.7**self._count) / (size + 1e-6))
