"""Hidden layers and the predictors that are made of them."""

from collections.abc import Callable
from functools import reduce
from operator import add

import numpy as np

from dmelm.exporting import functions as f
from dmelm.exporting.graph import Tensor
from dmelm.kernels.activations import RADIAL_KERNELS
from dmelm.kernels.arrays import Array, squared_norms
from dmelm.kernels.layers import KernelUnits, NormalizedGaussians, RandomUnits
from dmelm.kernels.prediction.bounds import Bounds, Extent
from dmelm.kernels.prediction.calibration import Link
from dmelm.kernels.prediction.rare_values import RareValues
from dmelm.kernels.prediction.scaling import Scaling
from dmelm.kernels.prediction.stack import Stack
from dmelm.kernels.prediction.wide_layer import WideLayer
from dmelm.kernels.readout import Readout
from dmelm.model.prediction import Predictor

ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "tanh": lambda z: z.apply("Tanh"),
    "sigmoid": lambda z: 0.5 + 0.5 * (0.5 * z).apply("Tanh"),
    "relu": lambda z: f.maximum(z, 0),
    "sine": lambda z: z.apply("Sin"),
    "hardlim": lambda z: (z >= 0).astype(float),
    "gaussian": lambda z: f.exp(-(z * z)),
    "multiquadric": lambda z: f.sqrt(z * z + 1),
}
KERNELS: dict[str, Callable[[Tensor], Tensor]] = {
    "gaussian": lambda z: f.exp(-z),
    "laplace": lambda z: f.exp(-f.sqrt(z)),
    "multiquadric": lambda z: f.sqrt(z + 1),
    "inverse_multiquadric": lambda z: 1 / f.sqrt(z + 1),
    "thin_plate": lambda z: z * f.log(z) / 2,
    "polynomial": lambda z: (z + 1).apply("Pow", 3),
    "sigmoid": lambda z: (z + 1).apply("Tanh"),
}


def hidden(units: RandomUnits | KernelUnits | NormalizedGaussians, rows: Tensor) -> Tensor:
    if isinstance(units, RandomUnits):
        return ACTIVATIONS[units.activation](rows @ units.weights[:-1] + units.weights[-1])
    if isinstance(units, NormalizedGaussians):
        return f.softmax(_squared_distances(rows, units.centres) / (-2 * units.deviations**2))
    scaled = (rows - units.centre) / units.length
    exemplars = (units.exemplars - units.centre) / units.length
    if units.kernel in RADIAL_KERNELS:
        return KERNELS[units.kernel](f.maximum(_squared_distances(scaled, exemplars), 1e-12))
    return KERNELS[units.kernel](scaled @ exemplars.T)


def read_out(readout: Readout, features: Tensor) -> Tensor:
    return features @ readout.coefficients + readout.intercept


def weighted_sum(weights: list[float], terms: list[Tensor]) -> Tensor:
    return reduce(add, (weight * term for weight, term in zip(weights, terms, strict=True)))


def wide_features(layer: WideLayer, rows: Tensor) -> Tensor:
    scores = rows.take(layer.columns.places) @ layer.coefficients + layer.intercept
    if not layer.components.axes.size:
        return scores
    return f.side_by_side([scores, rows.take(layer.components.places) @ layer.components.axes])


def predictor_scores(predictor: Predictor, rows: Tensor) -> Tensor:
    """Return `Predictor.scores`, for a predictor with no local experts."""
    bounds = predictor.bounds
    clipped = _clipped(bounds.inputs, rows) if bounds else rows
    by_member = [
        read_out(machine.readout, _stack_features(machine.design.stack, clipped))
        for machine in predictor.machines
    ]
    scores = weighted_sum([weight for weight in predictor.weights if weight], by_member)
    return bounded(bounds, scores, rows) if bounds else scores


def probabilities(link: Link, scores: Tensor) -> Tensor:
    z = link.sharpness * (scores - link.floor)
    small = f.exp(-z.apply("Abs"))
    # ONNX has no log1p, and log(1 + x) loses the digits of a small x.
    rest = f.where(small < 1e-5, small - small * small / 2, f.log(small + 1))
    logs = f.where(z < -30, z, f.log(f.maximum(z, 0) + rest))
    return f.softmax(link.power * logs)


def _squared_distances(rows: Tensor, points: Array) -> Tensor:
    points = points.astype(np.float64)
    return rows @ (-2 * points.T) + f.squared_norms(rows) + squared_norms(points)


def _clipped(extent: Extent, rows: Tensor) -> Tensor:
    return f.clip(rows, extent.low, extent.high)


def bounded(bounds: Bounds, scores: Tensor, rows: Tensor) -> Tensor:
    if bounds.scores is not None:
        scores = _clipped(bounds.scores, scores)
    if bounds.trend is not None:
        beyond = _clipped(bounds.reach, rows) - _clipped(bounds.inputs, rows)
        scores = scores + beyond @ bounds.trend
    return scores if bounds.floor is None else f.maximum(scores, bounds.floor)


def _stack_features(stack: Stack, rows: Tensor) -> Tensor:
    scaling, parts = stack.scaling, []
    usual = _clipped(scaling.rare.usual, rows) if scaling.rare else rows
    linear = (usual - scaling.mean) / scaling.deviation
    if stack.layers:
        values = _squeezed(scaling, linear)
        values = values if stack.relevance is None else values @ stack.relevance
        for layer in stack.layers:
            values = hidden(layer, values)
        parts.append(values)
    if scaling.rare:
        parts.append(_ramps(scaling.rare, rows))
    if stack.direct_links:
        parts.append(stack.link_weight * linear)
    return f.side_by_side(parts)


def _squeezed(scaling: Scaling, linear: Tensor) -> Tensor:
    if not len(scaling.tailed):
        return linear
    tails = f.arcsinh((linear.take(scaling.tailed) - scaling.origins) / scaling.knees)
    tails = (tails - scaling.tailed_mean) / scaling.tailed_deviation
    return f.with_columns(linear, len(scaling.mean), scaling.tailed, tails)


def _ramps(rare: RareValues, rows: Tensor) -> Tensor:
    shares = (rows.take(rare.columns) - rare.starts) / (rare.stops - rare.starts)
    return rare.height * f.clip(shares, 0, 1)
