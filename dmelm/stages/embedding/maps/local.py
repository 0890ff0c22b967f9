"""The local map: one unit on each landmark, for layouts with more detail than a network holds."""

import math
from dataclasses import replace
from operator import getitem

import numpy as np
from dask.delayed import Delayed

from dmelm.engine.running import task, task_threads
from dmelm.kernels.arrays import Array, rms_radius
from dmelm.kernels.embedding.blend import Blend, blend_of, local_slopes
from dmelm.kernels.embedding.candidates import LaidOut
from dmelm.kernels.embedding.density_trust import fit_density_trust
from dmelm.kernels.embedding.inverse import round_trip_error
from dmelm.kernels.embedding.landmarks import Landmarks, n_reserved
from dmelm.kernels.embedding.members import relative_error
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.embedding.trust import calibrated, tangent_discs
from dmelm.kernels.neighbors import Neighbors
from dmelm.kernels.regions import build_index
from dmelm.kernels.threads import Threads
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.landmarks.base import with_graph
from dmelm.stages.embedding.maps.base import Backward, Forward, MapFitter
from dmelm.stages.embedding.search import Entry

SCORED_ROWS = 2000
# The units that a row meets on a sheet, where each has a slope of its own.
SHEET_UNITS = 6
# A row's few nearest landmarks place it, and those are in its nearest regions.
MAP_PROBES = 4


class LocalFitter(MapFitter):
    """On a sheet each unit has its patch's slopes. Among clusters it is constant."""

    def forward(self, context: Context, entry: Entry) -> Delayed:
        return task(getitem, context.once(_both_ways, entry), 0)

    def backward(self, context: Context, entry: Entry, forward: Delayed) -> Delayed:
        backward = task(getitem, context.once(_both_ways, entry), 1)
        return task(_scored, context.prepared.value, backward, forward)


def _both_ways(context: Context, entry: Entry) -> Delayed:
    """Return the one task of both maps, which share their tangents and their index."""
    landmarks = with_graph(context, entry.landmarks, entry.candidate.n_neighbors)
    assert landmarks.graph is not None
    inputs = (context.prepared, landmarks.work, landmarks.graph, entry.layout)
    fit = _on_a_sheet if entry.candidate.keeps_distances else _among_clusters
    return task(fit, *(work.value for work in inputs))


def _on_a_sheet(
    prepared: Prepared, landmarks: Landmarks, graph: Neighbors, layout: LaidOut
) -> tuple[Forward, Backward]:
    points, coordinates = landmarks.points, layout.coordinates
    discs = tangent_discs(prepared.projection, points, graph, coordinates.shape[1])
    discs, n_held_out = replace(discs, index=landmarks.index), n_reserved(len(prepared.points))
    trust = calibrated(
        discs, graph.positions, prepared.points, prepared.squared_residuals, n_held_out
    )
    slopes = local_slopes(points, coordinates, graph.positions, discs.tangents)
    blend = blend_of(points, coordinates, graph, landmarks.index)
    blend = replace(blend, n_active=SHEET_UNITS, n_rounds=3, slopes=slopes)
    inverse = replace(
        _inverse(points, coordinates), n_active=SHEET_UNITS, slopes=np.linalg.pinv(slopes, 1e-3)
    )
    return _forward(blend), Backward(trust, inverse, math.nan)


def _among_clusters(
    prepared: Prepared, landmarks: Landmarks, graph: Neighbors, layout: LaidOut
) -> tuple[Forward, Backward]:
    points, coordinates, index = landmarks.points, layout.coordinates, landmarks.index
    if index and index.centres:
        index = replace(index, n_probes=MAP_PROBES)
    with Threads(task_threads()) as threads:
        trust = fit_density_trust(prepared, replace(landmarks, index=index), graph, threads)
    blend = blend_of(points, coordinates, graph, index)
    return _forward(blend), Backward(trust, _inverse(points, coordinates), math.nan)


def _inverse(points: Array, coordinates: Array) -> Blend:
    index = build_index(coordinates)
    spacing = float(np.median(index.query(coordinates[:SCORED_ROWS], 5).distances[:, -1])) or 1.0
    return Blend(coordinates, points, spacing, np.inf, n_rounds=1, sharpness=1.0, index=index)


def _forward(blend: Blend) -> Forward:
    """Return the map with its leave-one-out error on the first landmarks."""
    points, coordinates = blend.landmarks, blend.coordinates
    misses = coordinates[:SCORED_ROWS] - blend.without_nearest(points[:SCORED_ROWS])
    error = relative_error(misses / rms_radius(coordinates)) * math.sqrt(coordinates.shape[1])
    return Forward(blend, points, coordinates, np.zeros(coordinates.shape[1]), error)


def _scored(prepared: Prepared, backward: Backward, forward: Forward) -> Backward:
    """Return the backward map with its round-trip error."""
    inverse = backward.inverse
    assert isinstance(inverse, Blend)
    # With constant units a row that is a landmark would return to itself, as no new row does.
    returning = inverse.without_nearest if inverse.slopes is None else inverse
    error = round_trip_error(prepared, forward.map, returning, backward.trust.projection)
    return replace(backward, error=error)
