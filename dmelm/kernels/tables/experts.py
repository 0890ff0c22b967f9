"""The second layer: local experts along the axes, on what the additive layer leaves."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.bounds import Extent
from dmelm.kernels.prediction.experts import Experts
from dmelm.kernels.prediction.partitioning import (
    METRIC_ROWS,
    MIN_ROWS,
    merge_points,
    partition_points,
)
from dmelm.kernels.prediction.region_ridge import Problem
from dmelm.kernels.randomness import generator
from dmelm.kernels.tables.additive.joining import FittedLayer
from dmelm.kernels.tables.axes import Axes
from dmelm.kernels.tables.likelihood import AxisKernel, learn_kernel
from dmelm.kernels.tables.losses import Logistic, LogLink, Loss, score_columns, target_columns
from dmelm.kernels.tables.variables import Variable

# A residual is cut to this many times the 99.8th percentile of their sizes, or one wild target
# would spoil all of its neighbours.
MAX_RESIDUAL, USUAL_SHARE = 3.0, 0.998


@dataclass(frozen=True)
class AxisExperts:
    """Experts that predict the additive layer's Pearson residuals, one for each of its scores."""

    axes: Axes
    experts: Experts

    def corrections(
        self, rows: Array, variables: Sequence[Variable], losses: Sequence[Loss], means: Array
    ) -> Array:
        """Return what to add to the additive layer's `means`."""
        found = self.experts.scores(self.axes.inputs(rows, variables))
        parts = []
        for loss, scores in zip(losses, score_columns(losses), strict=True):
            part = found[:, scores]
            parts.append(np.hstack([-part, part]) if isinstance(loss, Logistic) else part)
        return np.asarray(np.hstack(parts) * deviations(losses, means))


@dataclass(frozen=True)
class AxisResiduals:
    """Maps training rows to their inputs, and to the residuals of each of the additive `layers`.

    A residual is that of the layer without the row, as a new row's would be. Otherwise a label with
    many levels would leave none. The last layer has seen all rows, and any other only the kept.
    Their scores are clipped to any `limits`.
    """

    layers: tuple[FittedLayer, ...]
    axes: Axes
    variables: tuple[Variable, ...]
    limits: Extent | None

    def __call__(self, examples: Examples) -> Examples:
        rows, targets, parts = examples.rows, examples.targets, []
        for layer in self.layers:
            is_seen = True if layer is self.layers[-1] else ~examples.is_validation
            model = layer.model
            scores = layer.left_out_scores(rows, targets, examples.weights * is_seen)
            means = model.means(self.limits.clip(scores) if self.limits else scores)
            residuals = (targets - means) / deviations(model.losses, means)
            for loss, columns in zip(model.losses, target_columns(model.losses), strict=True):
                parts.append(residuals[:, columns][:, -loss.n_scores :])
        inputs = self.axes.inputs(rows, self.variables)
        return replace(examples, rows=inputs, targets=np.hstack(parts))


@dataclass(frozen=True)
class AxisLayout:
    """The regions' problem, or None if it is not worth solving, and the kernel that was learnt."""

    problem: Problem | None
    kernel: AxisKernel | None


def deviations(losses: Sequence[Loss], means: Array) -> Array:
    """Return how each target's deviation grows with its mean: only under a log link."""
    powers = [loss.power if isinstance(loss, LogLink) else 0.0 for loss in losses]
    return np.asarray(means ** (np.repeat(powers, [loss.n_targets for loss in losses]) / 2))


def lay_out_axes(residuals: Examples, axes: Axes, *, least_gain: float, seed: int) -> AxisLayout:
    """Return tuned regions for `residuals`, unless a reliable pilot explains under `least_gain`.

    They are the `AxisResiduals` of the trial layer and the final one. Tuning sees no held-out
    target.
    """
    rng = generator(seed, "regions")
    # The ridge is for a row of mean weight.
    unit_weight = float(residuals.weights.mean())
    limits = MAX_RESIDUAL * np.quantile(np.abs(residuals.targets), USUAL_SHARE, axis=0)
    residuals = replace(residuals, targets=np.clip(residuals.targets, -limits, limits))
    merged = merge_points(residuals, rng)[0]
    kept = merged[np.flatnonzero(~merged.is_validation)[:METRIC_ROWS]]
    if len(kept) < MIN_ROWS:
        return AxisLayout(None, None)
    kept = replace(kept, targets=np.hsplit(kept.targets, 2)[0], weights=kept.weights / unit_weight)
    kernel = learn_kernel(kept, axes, rng)
    # The pilot's gain leaves out what the other rows at the very same point would explain.
    if kernel.is_gain_reliable and kernel.gain < least_gain and len(residuals) < 1.5 * len(merged):
        return AxisLayout(None, kernel)
    points = merged.rows @ kernel.matrix.astype(np.float32)
    partition, shares = partition_points(
        points, kernel.matrix, None, merged.is_validation, kernel.city_block
    )
    values = (merged.targets, merged.weights, merged.is_validation)
    return AxisLayout(Problem(partition, shares, *values, kernel.ridge * unit_weight), kernel)
