"""A model's fixed part: scaling, the relevance map and layers, built forward on a sample."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.layers import KernelUnits, RandomUnits, draw_exemplars, draw_units, hidden
from dmelm.kernels.prediction.descriptions import KernelLayer, Layer
from dmelm.kernels.prediction.scaling import Scaling
from dmelm.kernels.randomness import derive_seed
from dmelm.kernels.ridge import ReadoutSpec

# Enough rows to give a layer its centre, its radius and its anchors.
BUILDING_ROWS = 2048
# Unit-variance inputs would outweigh smooth features under one ridge.
LINK_WEIGHT = 0.1


@dataclass(frozen=True)
class Stack:
    """The map from rows to H: the last layer's units, any ramps, and any direct links."""

    scaling: Scaling
    relevance: Array | None
    layers: tuple[RandomUnits | KernelUnits, ...]
    direct_links: bool
    link_weight: float = LINK_WEIGHT

    @property
    def n_units(self) -> int:
        return self.layers[-1].width if self.layers else 0

    @property
    def ramps(self) -> slice:
        """The columns of H that stand for rare values."""
        rare = self.scaling.rare
        return slice(self.n_units, self.n_units + (len(rare.columns) if rare else 0))

    @property
    def width(self) -> int:
        return int(self.ramps.stop) + (len(self.scaling.mean) if self.direct_links else 0)

    def readout_spec(self, spec: ReadoutSpec) -> ReadoutSpec:
        """Return `spec` with any ramps spared, unless the ridge is given."""
        if self.scaling.rare is None or spec.alpha is not None:
            return spec
        return replace(spec, spared=(self.ramps.start, self.ramps.stop))

    def inputs(self, rows: Array) -> Array:
        """Return the first layer's input: the scaled rows, through the relevance map if any."""
        scaled = self.scaling(rows)
        return scaled if self.relevance is None else scaled @ self.relevance

    def fill(self, rows: Array, out: Array) -> None:
        if self.layers:
            self.layers[-1].fill(self._forward(rows)[-1], out[:, : self.n_units])
        if self.scaling.rare:
            out[:, self.ramps] = self.scaling.rare.ramps(rows)
        if self.direct_links:
            out[:, self.ramps.stop :] = self.link_weight * self.scaling.linear(rows)

    def gradients(self, rows: Array, upstream: Array) -> Array:
        """Return each row's gradient of ``upstream . H`` with respect to its scaled inputs."""
        gradients = upstream[:, : self.n_units]
        for layer, inputs in zip(self.layers[::-1], self._forward(rows)[::-1], strict=True):
            gradients = layer.input_gradient(inputs, gradients)
        return gradients if self.relevance is None else gradients @ self.relevance.T

    def _forward(self, rows: Array) -> list[Array]:
        """Return the input of each layer."""
        values = [self.inputs(rows)]
        for layer in self.layers[:-1]:
            values.append(hidden(layer, values[-1]))
        return values


@dataclass(frozen=True)
class Design:
    """A stack, the description of its layers with nothing left "auto", and its relevance rounds."""

    stack: Stack
    layers: tuple[Layer, ...]
    rounds: int


def build_stack(base: Stack, layers: Sequence[Layer], sample: Array, seed: int) -> Stack:
    """Put `layers`, with nothing left "auto", on `base`. The sample's rows are in random order."""
    exemplars = [int(layer.n_hidden) for layer in layers if isinstance(layer, KernelLayer)]
    values = base.inputs(sample[: max([BUILDING_ROWS, *exemplars])])
    built: list[RandomUnits | KernelUnits] = []
    for depth, layer in enumerate(layers):
        if built:
            values = hidden(built[-1], values)
        count, scale = int(layer.n_hidden), float(layer.scale)
        if isinstance(layer, KernelLayer):
            built.append(draw_exemplars(values, count, scale=scale, kernel=layer.kernel))
        else:
            layer_seed = derive_seed(seed, "layer", depth)
            kind = {"activation": layer.activation, "weights": layer.weights}
            built.append(draw_units(values, count, scale=scale, seed=layer_seed, **kind))
    return replace(base, layers=tuple(built))


def relevance_map(gradients: Array) -> Array:
    """Return the root of the gradients' mean outer product, which stretches relevant inputs."""
    products = gradients.T @ gradients
    # The floor keeps a direction that one round missed within reach of the next.
    return matrix_root(products / (products.trace() or 1.0) + 1e-7 * np.eye(len(products)))


def matrix_root(matrix: Array) -> Array:
    powers, axes = np.linalg.eigh(matrix)
    return np.asarray((axes * np.sqrt(np.maximum(powers, 0))) @ axes.T)
