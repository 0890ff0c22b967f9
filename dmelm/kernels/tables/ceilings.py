"""A ceiling on the additive layer's scores, where left-out rows show that its top is too high."""

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.bounds import Extent
from dmelm.kernels.tables.additive.joining import FittedLayer

# The ceiling is one of this many highest scores.
N_CANDIDATES = 32
# It must remove this share of the squared error, and as much as this many usual rows have.
MIN_GAIN, MIN_GAIN_IN_ROWS = 0.02, 20


def score_limits(layer: FittedLayer, sample: Examples) -> Extent | None:
    """Return the limits of the scores of numeric outputs, or None if none is called for.

    A row that is extreme in many columns at once gets the sum of their effects, and under a log
    link their product, although the target may have levelled off.
    """
    scores = layer.left_out_scores(sample.rows, sample.targets, sample.weights)
    outputs = zip(scores.T, layer.model.means(scores).T, sample.targets.T, strict=True)
    high = np.array([_ceiling(*output, sample.weights) for output in outputs])
    return Extent(np.full(len(high), -np.inf), high) if np.isfinite(high).any() else None


def _ceiling(scores: Array, means: Array, targets: Array, weights: Array) -> float:
    top, errors = np.argsort(-scores, kind="stable")[:N_CANDIDATES], (targets - means) ** 2
    capped = np.minimum(means[top], means[top, None])
    gains = (errors[top] - (targets[top] - capped) ** 2) @ weights[top]
    least = (MIN_GAIN + MIN_GAIN_IN_ROWS / len(scores)) * (weights @ errors)
    return float(scores[top[gains.argmax()]]) if gains.max() > least else np.inf
