"""The inverse network of a sheet's ensemble, and the trust that shares its projection."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.arrays import Array, first_near_minimum, squared_norms
from dmelm.kernels.embedding.landmarks import USUAL_COUNTS, farthest_points, n_reserved
from dmelm.kernels.embedding.members import HELD_OUT_SHARE, Network, Units, gaussians_on
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.embedding.repeats import TrustWithRepeats, repeated_rows
from dmelm.kernels.embedding.training_set import TrainingSet
from dmelm.kernels.embedding.trust import Trust, TrustFunction, calibrated, tangent_discs
from dmelm.kernels.examples import Examples
from dmelm.kernels.layers import draw_units
from dmelm.kernels.neighbors import neighborhoods
from dmelm.kernels.projection import Projection, fit_projection
from dmelm.kernels.randomness import held_out
from dmelm.kernels.ridge import ReadoutSpec, solve_examples

# The inverse has few inputs, so a small network on a few thousand rows is enough.
INVERSE_UNITS, INVERSE_ROWS = 300, 4000
INVERSE_SCALES = (0.6, 1.5)
# More rows than these hardly change the scales of trust, or the round trip's error.
TRUST_ROWS = 16_000
ROUND_TRIP_ROWS = 2000


@dataclass(frozen=True)
class TrustAndInverse:
    """Trust, and the map from uncentred coordinates to points of `trust.projection`."""

    trust: Trust
    inverse: Network


def fit_trust_and_inverse(
    prepared: Prepared, training: TrainingSet, n_neighbors: int, seed: int
) -> TrustAndInverse:
    """Return trust around the training set's landmarks, and the best of a few inverse networks."""
    projection, inputs, anchors = prepared.projection, training.inputs, training.landmarks
    n_components, n_held_out = training.targets.shape[1], n_reserved(len(prepared.points))
    if training.has_placed_rows:
        points = prepared.points[-TRUST_ROWS:]
        squared_residuals = prepared.squared_residuals[-TRUST_ROWS:]
        n_inverse_rows = min(len(inputs), training.n_landmarks + INVERSE_ROWS)
    else:
        # The landmarks are the sample's rows. Its last rows are kept out, to score the round trip.
        points = anchors = anchors[: 2 * USUAL_COUNTS[0]]
        squared_residuals = prepared.squared_residuals[training.kept][: len(anchors)]
        n_inverse_rows, n_held_out = min(len(inputs) - n_held_out, INVERSE_ROWS), 0
    if projection.axes is None:
        # With every row a landmark nothing was projected, but these two need only the main axes.
        plain = Projection(np.zeros(anchors.shape[1]), None, None)
        reduction = fit_projection(anchors, plain, n_components, seed)
        projection = replace(projection, axes=reduction.axes)
        points, squared_residuals = reduction.split(points)
        anchors, inputs = reduction(anchors), reduction(inputs[:INVERSE_ROWS])
    found = neighborhoods(anchors, n_neighbors)
    discs = tangent_discs(projection, anchors, found, n_components)
    trust = calibrated(discs, found.positions, points, squared_residuals, n_held_out)
    rows = np.arange(n_inverse_rows)
    return TrustAndInverse(trust, _fit_inverse(training.targets[rows], inputs[rows], seed))


def trusting_repeats(trust: TrustFunction, prepared: Prepared) -> TrustFunction:
    """Return the trust, made to give 1 to the rows that the sample repeats, if there are any."""
    if not len(prepared.repeated):
        return trust
    points, lost = prepared.points[prepared.repeated], prepared.squared_residuals[prepared.repeated]
    if prepared.projection.axes is None:
        reduction = Projection(np.zeros(points.shape[1]), None, trust.projection.axes)
        points, lost = reduction.split(points)
    return TrustWithRepeats(trust, repeated_rows(points, lost, prepared.radius))


def _fit_inverse(coordinates: Array, points: Array, seed: int) -> Network:
    is_validation = held_out(np.arange(len(points)), HELD_OUT_SHARE, seed) & (len(points) > 1000)
    examples = Examples(coordinates, points, np.ones(len(points)), is_validation)
    centres = coordinates[farthest_points(coordinates, INVERSE_UNITS)]
    layers: list[Units] = [gaussians_on(centres, scale) for scale in INVERSE_SCALES]
    layers.append(draw_units(coordinates, INVERSE_UNITS, scale=0.25, seed=seed))
    solutions = [
        solve_examples(units, examples, ReadoutSpec(None, True, "float64")) for units in layers
    ]
    best = first_near_minimum(np.array([fit.errors.min() for fit in solutions]), 1e-3)
    return Network(layers[best], solutions[best].readout)


def round_trip_error(
    prepared: Prepared,
    forward: Callable[[Array], Array],
    inverse: Callable[[Array], Array],
    inverse_projection: Projection,
) -> float:
    """Return the RMS distance of the reserved rows from their round trips, over the radius."""
    n_rows = min(n_reserved(len(prepared.points)), ROUND_TRIP_ROWS)
    points, lost = prepared.points[-n_rows:], prepared.squared_residuals[-n_rows:]
    returned = inverse(forward(points))
    if prepared.projection.axes is None:
        returned = inverse_projection.lift(returned)
    radius = np.sqrt(prepared.radius**2 + prepared.squared_residuals.mean())
    return float(np.sqrt(np.mean(squared_norms(returned - points) + lost)) / radius)
