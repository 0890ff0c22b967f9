"""Mergeable sums for the gradient of the squared error at a readout, at the cost of the layer."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, spans
from dmelm.kernels.examples import Examples
from dmelm.kernels.layers import FeatureMap
from dmelm.kernels.moments import strip_rows
from dmelm.kernels.readout import Readout


@dataclass(frozen=True)
class Gradient:
    """Weighted sums for ``Z = [1, residuals, probes' outputs]``: ``Z'H`` and ``Z'Z``."""

    with_hidden: Array
    with_itself: Array

    def __add__(self, other: "Gradient") -> "Gradient":
        return Gradient(self.with_hidden + other.with_hidden, self.with_itself + other.with_itself)

    @property
    def weight(self) -> float:
        return float(self.with_itself[0, 0])

    def centred(self) -> tuple[Array, Array]:
        """Return ``Hc'Zc`` and ``Zc'Zc``, without the column of ones."""
        means = self.with_itself[1:, :1] / self.weight
        with_hidden = self.with_hidden[1:] - means * self.with_hidden[0]
        return with_hidden.T, self.with_itself[1:, 1:] - means * self.with_itself[0, 1:]


def gradient_at(
    features: FeatureMap, examples: Examples, readout: Readout, dtype: str
) -> tuple[Gradient, Array]:
    """Return these rows' sums, and their probes: the outputs of `readout` beyond their targets."""
    n_targets, coefficients = examples.targets.shape[1], readout.coefficients.astype(dtype)
    coefficients[:, :n_targets] *= -1
    offsets = np.r_[1, -readout.intercept[:n_targets], readout.intercept[n_targets:]]
    columns = np.tile(offsets, (len(examples), 1))
    columns[:, 1 : 1 + n_targets] += examples.targets
    with_hidden = np.zeros((len(offsets), features.width))
    buffer = np.empty((strip_rows(features.width), features.width), dtype)
    for span in spans(len(examples), len(buffer)):
        strip = buffer[: span.stop - span.start]
        features.fill(examples.rows[span], strip)
        columns[span, 1:] += strip @ coefficients
        with_hidden += (columns[span] * examples.weights[span, None]).astype(dtype).T @ strip
    with_itself = columns.T @ (columns * examples.weights[:, None])
    return Gradient(with_hidden, with_itself), columns[:, 1 + n_targets :]
