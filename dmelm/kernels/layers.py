"""Fixed layers: the maps from rows to hidden features."""

from dataclasses import dataclass
from functools import cached_property
from typing import Protocol

import numpy as np

from dmelm.kernels.activations import ACTIVATIONS, KERNELS, RADIAL_KERNELS, slope
from dmelm.kernels.arrays import Array, rms_radius, squared_norms
from dmelm.kernels.randomness import generator


class FeatureMap(Protocol):
    """Anything that turns rows into hidden features, a tile at a time."""

    @property
    def width(self) -> int:
        """The number of features."""

    def fill(self, rows: Array, out: Array) -> None:
        """Write the features of `rows` into `out`, of shape (n_rows, width), in its precision."""


def hidden(features: FeatureMap, rows: Array, dtype: str = "float64") -> Array:
    """Return the features of a few rows, as a new array."""
    out = np.empty((len(rows), features.width), dtype)
    features.fill(rows, out)
    return out


@dataclass(frozen=True)
class RandomUnits:
    """A drawn random layer, ``g([X, 1] W)``: the last row of `weights` holds the biases."""

    weights: Array
    activation: str

    @property
    def width(self) -> int:
        return int(self.weights.shape[1])

    def fill(self, rows: Array, out: Array) -> None:
        # A column of ones lets the product add the biases, which saves a pass over the tile.
        padded = np.ones((len(rows), len(self.weights)), out.dtype)
        padded[:, :-1] = rows
        np.matmul(padded, self.weights.astype(out.dtype, copy=False), out=out)
        ACTIVATIONS[self.activation](out)

    def input_gradient(self, rows: Array, upstream: Array) -> Array:
        """Return each row's gradient of ``upstream . features`` with respect to that row."""
        inputs = rows @ self.weights[:-1] + self.weights[-1]
        slopes = slope(ACTIVATIONS[self.activation], inputs, 0.05)
        return np.asarray((upstream * slopes) @ self.weights[:-1].T)


@dataclass(frozen=True)
class KernelUnits:
    """``K(x, e)`` for each exemplar e. Rows are taken about `centre`, in units of `length`."""

    exemplars: Array
    kernel: str
    centre: Array
    length: float

    @property
    def width(self) -> int:
        return len(self.exemplars)

    @cached_property
    def _weights(self) -> Array:
        """The weights that turn ``[x, |x|^2, 1]`` into the kernel's argument."""
        exemplars = (self.exemplars - self.centre) / self.length
        if self.kernel not in RADIAL_KERNELS:
            return np.vstack([exemplars.T, np.zeros((2, self.width))])
        norms = squared_norms(exemplars)
        return np.vstack([-2 * exemplars.T, np.ones_like(norms), norms])

    def _arguments(self, rows: Array, out: Array) -> Array:
        scaled: Array = (rows - self.centre) / self.length
        padded = np.column_stack([scaled, squared_norms(scaled), np.ones(len(rows))])
        np.matmul(padded, self._weights, out=out)
        if self.kernel in RADIAL_KERNELS:
            # At an exemplar only rounding is left, which a square root would magnify.
            np.maximum(out, 1e-12, out=out)
        return scaled

    def fill(self, rows: Array, out: Array) -> None:
        self._arguments(rows, out)
        KERNELS[self.kernel](out)

    def input_gradient(self, rows: Array, upstream: Array) -> Array:
        """Return each row's gradient of ``upstream . features`` with respect to that row."""
        arguments = np.empty((len(rows), self.width))
        scaled = self._arguments(rows, arguments)
        step = arguments / 100 if self.kernel in RADIAL_KERNELS else 0.01
        sums = (upstream * slope(KERNELS[self.kernel], arguments, step)) @ self._weights[:-1].T
        return np.asarray((sums[:, :-1] + 2 * scaled * sums[:, -1:]) / self.length)


def draw_exemplars(sample: Array, n_units: int, *, scale: float, kernel: str) -> KernelUnits:
    """Return a kernel layer on the first rows of a shuffled sample.

    At a `scale` of 1, two typical rows are about one length apart.
    """
    length = np.sqrt(2) * (rms_radius(sample) or 1.0) / scale
    return KernelUnits(np.array(sample[:n_units]), kernel, sample.mean(axis=0), float(length))


@dataclass(frozen=True)
class NormalizedGaussians:
    """Gaussian bumps on `centres`, scaled to sum to one, so outputs stay bounded far from them."""

    centres: Array
    deviations: Array

    @property
    def width(self) -> int:
        return len(self.centres)

    @cached_property
    def _exponents(self) -> Array:
        """The weights that turn ``[x, |x|^2, 1]`` into ``-|x - c|^2 / (2 deviation^2)``."""
        terms = [2 * self.centres.T, -np.ones(self.width), -squared_norms(self.centres)]
        return np.asarray(np.vstack(terms) / (2 * self.deviations**2))

    def fill(self, rows: Array, out: Array) -> None:
        padded = np.column_stack([rows, squared_norms(rows), np.ones(len(rows))])
        # Distances cancel digits, so the exponents are float64 whatever the tile is.
        exponents = np.matmul(padded, self._exponents, out=out if out.dtype == np.float64 else None)
        np.subtract(exponents, exponents.max(axis=1, keepdims=True), out=out)
        # Smaller values change no sum, and their products are slow denormal numbers.
        np.maximum(out, -36, out=out)
        np.exp(out, out=out)
        out *= 1 / out.sum(axis=1, keepdims=True)


def draw_units(
    sample: Array,
    n_units: int,
    *,
    scale: float,
    seed: int,
    activation: str = "tanh",
    weights: str = "random",
) -> RandomUnits:
    """Draw a layer whose units all turn where the sample lies.

    With "random" weights a unit points anywhere, is zero at one sample row, and its input has a
    standard deviation of about `scale`. With "pairs" it runs from ``-scale`` at one sample row
    to ``scale`` at another. For one seed, a wider layer begins with the units of a narrower one.
    """
    n_inputs = sample.shape[1]
    picks = (generator(seed, "anchors").random((n_units, 2)) * len(sample)).astype(np.intp)
    anchors = sample[picks[:, 0]].astype(np.float64)
    radius = rms_radius(sample) or 1.0
    if weights == "pairs":
        halves = (sample[picks[:, 1]] - anchors) / 2
        anchors += halves
        # The floor keeps a pair of near copies from making a step.
        slopes = halves / np.maximum(squared_norms(halves), (radius / 100) ** 2)[:, None]
    else:
        slopes = generator(seed, "directions").standard_normal((n_units, n_inputs)) / radius
    slopes *= scale
    biases = -np.einsum("ij,ij->i", slopes, anchors)
    return RandomUnits(np.vstack([slopes.T, biases]), activation)
