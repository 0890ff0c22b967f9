"""Residuals for target means: targets as a few numbers, minus a linear fit of other features."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.preprocessing.factors import places_in
from dmelm.kernels.preprocessing.labels import label_hashes
from dmelm.kernels.randomness import generator

# Each term gives a feature for each coded target, so more outputs or classes are mixed into these.
MAX_TARGETS = 8
# With fewer rows for each feature, a linear fit would absorb the labels' effects as well.
MIN_ROWS_A_FEATURE = 10
# With more features, the solve on one worker would cost more than the rest of the stage.
MAX_FEATURES = 1024


@dataclass(frozen=True)
class TargetCode:
    """Targets as at most `MAX_TARGETS` columns: ``(values or indicators) @ mix``.

    `classes` holds the sorted hashes of each output's labels, and is empty for numbers.
    """

    classes: tuple[Array, ...]
    mix: Array

    def __call__(self, targets: Array) -> Array:
        if not self.classes:
            return np.asarray(_columns(targets).astype(np.float64) @ self.mix)
        coded, first = np.zeros((len(targets), self.mix.shape[1])), 0
        for known, labels in zip(self.classes, _columns(targets).T, strict=True):
            places = places_in(known, label_hashes(labels))
            coded += self.mix[first + places] * (places >= 0)[:, None]
            first += len(known)
        return coded


def fit_target_code(targets: Array, has_labels: bool) -> TargetCode:
    """Return the code for a sample. Many outputs or classes are mixed at random into a few."""
    if has_labels:
        classes = tuple(np.unique(label_hashes(labels)) for labels in _columns(targets).T)
        # Of two classes, one indicator is enough.
        scales = np.concatenate([np.arange(len(one)) >= (len(one) == 2) for one in classes]) * 1.0
    else:
        values = _columns(targets).astype(np.float64)
        sizes = np.abs(values).max(axis=0).clip(np.finfo(float).tiny)
        deviations = sizes * (values / sizes).std(axis=0)
        classes, scales = (), 1 / np.where(deviations > 1e-12 * sizes, deviations, sizes.clip(1))
    used = np.flatnonzero(scales)
    directions = np.eye(len(used), min(len(used), MAX_TARGETS))
    if len(used) > MAX_TARGETS:
        directions = np.linalg.qr(generator(0, "targets").standard_normal(directions.shape))[0]
    mix = np.zeros((len(scales), directions.shape[1]))
    mix[used] = scales[used, None] * directions
    return TargetCode(classes, mix)


@dataclass(frozen=True)
class Baseline:
    """A linear fit of coded targets, kept between `low` and `high`."""

    code: TargetCode
    coefficients: Array
    intercept: Array
    low: Array
    high: Array

    def residuals(self, features: Array, targets: Array) -> Array:
        fitted = np.clip(features @ self.coefficients + self.intercept, self.low, self.high)
        return np.asarray(self.code(targets) - fitted)


def fit_baseline(features: Array, targets: Array, weights: Array, code: TargetCode) -> Baseline:
    """Return the ridge fit. A label's mean residual is less noisy than its mean target."""
    coded, width = code(targets), features.shape[1]
    coefficients, centre = np.zeros((width, coded.shape[1])), np.average(features, 0, weights)
    if width <= min(MAX_FEATURES, len(features) / MIN_ROWS_A_FEATURE):
        scales = np.abs(features - centre).max(axis=0)
        scales = np.where(scales > 1e-12 * np.abs(centre), scales, np.inf)
        roots = np.sqrt(weights)[:, None]
        scaled = (features - centre) / scales * roots
        gram = scaled.T @ scaled
        gram += np.diag(1e-3 * gram.diagonal() + 1e-6)
        coefficients = np.linalg.solve(gram, scaled.T @ (roots * coded)) / scales[:, None]
    intercept = np.average(coded, 0, weights) - centre @ coefficients
    baseline = Baseline(code, coefficients, intercept, coded.min(axis=0), coded.max(axis=0))
    # Clipping moves the residuals' mean, which every label's mean would otherwise share.
    shift = np.average(baseline.residuals(features, targets), 0, weights)
    return Baseline(
        code, coefficients, intercept + shift, baseline.low + shift, baseline.high + shift
    )


def _columns(targets: Array) -> Array:
    return targets.reshape(len(targets), int(np.prod(targets.shape[1:])))
