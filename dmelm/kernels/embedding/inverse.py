"""Fitting the inverse map, and the trust that shares its projection."""

from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array, first_near_minimum, rms_radius, squared_norms
from dmelm.kernels.embedding.landmarks import USUAL_COUNTS, farthest_points, n_reserved
from dmelm.kernels.embedding.members import HELD_OUT_SHARE, Network, Units, gaussians_on
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.embedding.training_set import TrainingSet
from dmelm.kernels.embedding.trust import Trust, fit_trust
from dmelm.kernels.examples import Examples
from dmelm.kernels.layers import draw_units
from dmelm.kernels.projection import Projection, fit_projection
from dmelm.kernels.randomness import held_out
from dmelm.kernels.ridge import ReadoutSpec, solve_examples

INVERSE_UNITS, INVERSE_ROWS = 300, 4000
INVERSE_SCALES = (0.6, 1.5)


@dataclass(frozen=True)
class TrustAndInverse:
    """Trust, and the map from uncentred coordinates to points of `trust.projection`."""

    trust: Trust
    inverse: Network


def fit_trust_and_inverse(
    prepared: Prepared, training: TrainingSet, n_neighbors: int, seed: int
) -> TrustAndInverse:
    projection, inputs = prepared.projection, training.inputs
    n_components = training.targets.shape[1]
    reserved = slice(-n_reserved(len(prepared.points)), None)
    anchors, points, leftovers = (
        training.landmarks,
        prepared.points[reserved],
        prepared.leftovers[reserved],
    )
    are_anchors = not training.has_placed_rows
    if are_anchors:
        anchors = anchors[: 2 * USUAL_COUNTS[0]]
        points, leftovers = anchors, prepared.leftovers[training.kept][: len(anchors)]
    if projection.axes is None:
        # With every row a landmark nothing was projected, but these two need only the main axes.
        reduction = fit_projection(
            anchors, Projection(np.zeros(anchors.shape[1]), None, None), n_components, seed
        )
        projection = Projection(projection.mean, projection.scale, reduction.axes)
        leftovers = reduction.leftovers(points, reduction(points))
        anchors, points = reduction(anchors), reduction(points)
        inputs = reduction(inputs[:INVERSE_ROWS])
    trust = fit_trust(
        projection,
        anchors,
        points,
        leftovers,
        are_anchors=are_anchors,
        n_components=n_components,
        n_neighbors=n_neighbors,
    )
    # The reserved rows are last among landmarks that are rows, and judge the round trip.
    usable = len(training.inputs) - are_anchors * n_reserved(len(prepared.points))
    rows = np.arange(min(usable, training.has_placed_rows * training.n_landmarks + INVERSE_ROWS))
    return TrustAndInverse(trust, _fit_inverse(training.targets[rows], inputs[rows], seed))


def _fit_inverse(coordinates: Array, points: Array, seed: int) -> Network:
    aside = held_out(np.arange(len(points)), HELD_OUT_SHARE, seed) & (len(points) > 1000)
    examples = Examples(coordinates, points, np.ones(len(points)), aside)
    centres = coordinates[farthest_points(coordinates, INVERSE_UNITS)]
    layers: list[Units] = [gaussians_on(centres, scale) for scale in INVERSE_SCALES]
    layers.append(draw_units(coordinates, INVERSE_UNITS, scale=0.25, seed=seed))
    solutions = [
        solve_examples(units, examples, ReadoutSpec(None, True, "float64")) for units in layers
    ]
    best = first_near_minimum(np.array([fit.errors.min() for fit in solutions]), 1e-3)
    return Network(layers[best], solutions[best].readout)


def round_trip_error(
    backward: TrustAndInverse, prepared: Prepared, coordinates: Array, rows: slice
) -> float:
    """Return the RMS distance of these sample rows from their round trips, over the radius."""
    points, returned = prepared.points[rows], backward.inverse(coordinates)
    if prepared.projection.axes is None:
        returned = backward.trust.projection.lift(returned)
    radius = np.sqrt(rms_radius(prepared.points) ** 2 + prepared.leftovers.mean())
    return float(
        np.sqrt(np.mean(squared_norms(returned - points) + prepared.leftovers[rows])) / radius
    )
