"""The weight of each of the second layer's inputs, by the marginal likelihood of neighbourhoods."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from dmelm.kernels.arrays import Array, effective_count
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.city_block import CityBlock
from dmelm.kernels.prediction.metric import Adam
from dmelm.kernels.tables.axes import Axes

# Each step inverts up to a `BATCH` of kernel matrices of this side, which takes a few milliseconds.
NEIGHBORS, BATCH = 224, 4
ROUNDS, STEPS, STEP_SIZE = 4, 15, 0.15
# The noise and the kernel's amplitude to start from, for residuals of variance 1.
FIRST_NOISE, FIRST_AMPLITUDE = 0.7, 0.3
# As a share of the amplitude. Less noise would leave a float32 matrix indefinite by rounding.
MIN_RIDGE = 1e-3
# An axis is dropped if it gives less than this share of the distance between neighbours.
MIN_AXIS_SHARE = 0.002
# Enough of many targets' random mixtures to give their likelihood's gradient.
MAX_TARGETS = 32
# Where fewer rows than this bear the error, chance moves a pilot's gain by several percent.
MIN_BEARING_ROWS = 1000


@dataclass(frozen=True)
class AxisKernel:
    """Inputs times `matrix` are points in `city_block`. `ridge` is the noise over the amplitude.

    `gain` is the share of the squared residuals that leave-one-out explains in neighbourhoods.
    `label_share` is the share of the distance between neighbours that labels give.
    `is_gain_reliable` is false if few rows bear the error, as with a rare class or a long tail.
    """

    matrix: Array
    city_block: CityBlock
    ridge: float
    gain: float
    label_share: float
    is_gain_reliable: bool


def learn_kernel(rows: Examples, axes: Axes, rng: np.random.Generator) -> AxisKernel:
    """Return the kernel under which the targets are likeliest, for rows that hold `axes.inputs`.

    Neighbourhoods are drawn anew in each round, under the weights so far.
    """
    rows = _normalised(rows, rng)
    batch = min(-(-len(rows) // NEIGHBORS), BATCH)
    n_axes = axes.places[-1] + 1
    logs = np.log(np.r_[np.where(axes.is_label, 2, 1) / n_axes, FIRST_NOISE, FIRST_AMPLITUDE])
    adam = Adam()
    for done in range(ROUNDS):
        matrix, city_block = _geometry(axes, np.exp(logs[:-2]))
        near = _neighborhoods(_points(rows.rows, matrix), city_block, STEPS * batch, rng)
        errors = np.zeros(2)
        for step, places in enumerate(np.split(near, STEPS), done * STEPS):
            gradient, squares = _gradient(rows[places], axes, np.exp(logs))
            logs += min(1, 2 * (1 - step / ROUNDS / STEPS)) * STEP_SIZE * adam.step(gradient)
            errors += squares
    # The rounding keeps the last digits of the residuals from moving any region.
    values = np.exp(np.round(logs * 16) / 16)
    matrix, city_block = _geometry(axes, values[:-2])
    points = _points(rows.rows[near[-STEPS:]], matrix)
    steps = np.minimum(np.abs(np.diff(points, axis=1)), city_block.caps).mean(axis=(0, 1))
    # An axis that neighbours agree on is what sets neighbourhoods apart, so all rows count too.
    apart = np.abs(np.diff(_points(rows.rows[: 16 * NEIGHBORS], matrix), axis=0))
    spreads = np.minimum(apart, city_block.caps).mean(axis=0)
    is_used = np.maximum(steps, spreads) >= MIN_AXIS_SHARE * steps.sum()
    label_share = spreads[np.isfinite(city_block.caps)].sum() / (spreads.sum() or 1.0)
    squared_errors = rows.weights * np.sum(rows.targets**2, axis=1, dtype=np.float64)
    return AxisKernel(
        matrix[:, is_used],
        CityBlock(city_block.caps[is_used]),
        float(values[-2] / values[-1] + MIN_RIDGE),
        float(1 - errors[0] / errors[1]) if errors[1] else 0.0,
        float(label_share),
        effective_count(squared_errors) >= MIN_BEARING_ROWS,
    )


def _normalised(rows: Examples, rng: np.random.Generator) -> Examples:
    """Return the rows with at most `MAX_TARGETS` targets in float32, of mean square 1."""
    targets = rows.targets
    if targets.shape[1] > MAX_TARGETS:
        targets = targets @ rng.choice([-1, 1], (targets.shape[1], MAX_TARGETS))
    size = np.sqrt(np.mean(rows.weights[:, None] * targets**2)) or 1.0
    return Examples(
        rows.rows, (targets / size).astype(np.float32), rows.weights, rows.is_validation
    )


def _geometry(axes: Axes, weights: Array) -> tuple[Array, CityBlock]:
    """Return the map from inputs to points, and their distance, for these weights of the inputs."""
    matrix = np.zeros((len(weights), axes.places[-1] + 1))
    matrix[np.arange(len(weights)), axes.places] = np.where(axes.is_label, 2, 1) * weights
    caps = np.full(matrix.shape[1], np.inf)
    caps[axes.places[axes.is_label]] = weights[axes.is_label]
    return matrix, CityBlock(caps)


def _points(inputs: Array, matrix: Array) -> Array:
    return np.asarray(inputs @ matrix.astype(np.float32))


def _neighborhoods(
    points: Array, city_block: CityBlock, count: int, rng: np.random.Generator
) -> Array:
    """Return the places of the points that are nearest to each of `count` random ones."""
    size, prepared = min(NEIGHBORS, len(points)), city_block.prepared(points)
    # Among labels many distances tie, and rounding must not decide between them.
    jitter = rng.uniform(1, 1.01, len(points)).astype(np.float32)
    exponents, found = np.empty((1, len(points)), np.float32), []
    for centre in rng.integers(len(points), size=count):
        city_block.exponents(points[centre, None], prepared, exponents)
        found.append(np.sort(np.argpartition((1e-6 - exponents[0]) * jitter, size - 1)[:size]))
    return np.array(found)


def _gradient(near: Examples, axes: Axes, values: Array) -> tuple[Array, Array]:
    """Return twice the gradient of minus the log likelihood, by the logarithms of `values`.

    These are the inputs' weights, the noise and the amplitude. The arrays of `near` have a first
    axis of neighbourhoods. The squares of the leave-one-out errors and of the targets come second.
    """
    from dmelm.kernels.prediction.city_block_loops import signed_sums

    weights, (noise, amplitude) = values[:-2], values[-2:].tolist()
    matrix, city_block = _geometry(axes, weights)
    is_label, size = np.isfinite(city_block.caps), near.weights.shape[1]
    gradient, squares = np.zeros(len(values)), np.zeros(2)
    kernel, diagonal = np.empty((size, size), np.float32), np.diag_indices(size)
    for inputs, targets, row_weights in zip(near.rows, near.targets, near.weights, strict=True):
        points = _points(inputs, matrix)
        prepared = city_block.prepared(points)
        np.exp(city_block.exponents(points, prepared, kernel), out=kernel)
        kernel *= amplitude
        noises, gram = np.minimum(noise / row_weights, 1e12), kernel.copy()
        gram[diagonal] += noises + MIN_RIDGE * amplitude
        factor = lapack.spotrf(gram.T, lower=True, overwrite_a=True)[0]
        whitening = lapack.strtri(factor, lower=True, overwrite_c=True)[0]
        inverse = whitening.T @ whitening
        duals = inverse @ targets
        left_out = duals / inverse[diagonal][:, None]
        squares += [row_weights @ np.sum(part**2, axis=1) for part in (left_out, targets)]
        # The likelihood's gradient by each entry of the Gram matrix.
        by_gram = duals @ duals.T - targets.shape[1] * inverse
        gradient[-2] -= by_gram[diagonal] @ noises
        by_gram *= kernel
        gradient[-1] -= by_gram.sum()
        sums = np.zeros((len(is_label), size), np.float32)
        signed_sums(prepared, is_label, by_gram, sums)
        factors = np.where(axes.is_label[:, None], 1, 2 * inputs.T)
        gradient[:-2] += weights * np.sum(sums[axes.places] * factors, axis=1)
    return gradient, squares
