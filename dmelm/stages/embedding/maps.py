"""The map from rows to a layout's coordinates: an ensemble of ELMs, or local units."""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from dmelm.engine.running import shared, task
from dmelm.kernels.arrays import Array, rms_radius
from dmelm.kernels.embedding.blend import SCALE, Blend, blend_of, local_slopes
from dmelm.kernels.embedding.candidates import Layouts
from dmelm.kernels.embedding.components import OUTLIER
from dmelm.kernels.embedding.inverse import TrustAndInverse, fit_trust_and_inverse
from dmelm.kernels.embedding.landmarks import Landmarks, n_reserved
from dmelm.kernels.embedding.members import (
    Hyperparameters,
    Member,
    fit_member,
    pilot_error,
    relative_error,
    tune_members,
)
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.embedding.training_set import TrainingSet, make_training_set
from dmelm.kernels.embedding.trust import (
    DensityTrust,
    Trust,
    calibrated,
    fit_density_trust,
    tangent_discs,
)
from dmelm.kernels.ensembles import weighted_members
from dmelm.kernels.neighbors import Neighbors, nearest
from dmelm.kernels.regions import RegionIndex
from dmelm.model.embedding import Ensemble
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.layouts.base import Entry
from dmelm.storage.work import Stage, Work

PLACEMENT = Stage("placement", 2, TrainingSet)
TUNING = Stage("tuning", 1, Hyperparameters)
INVERSE = Stage("inverse", 2, TrustAndInverse)
MEMBER = Stage("member", 1, Member)
SCORED_ROWS = 2000
# The units that a row meets on a sheet, where each has a slope of its own.
SHEET_UNITS = 6
# A row's few nearest landmarks place it, and those are in its nearest regions.
MAP_PROBES = 4


@dataclass(frozen=True)
class EnsembleSpec:
    """None leaves a setting to be chosen."""

    n_members: int
    n_hidden: int | None
    manifold_penalty: float | None
    dtype: str


@dataclass(frozen=True)
class Maps:
    """The maps to and from a layout, its landmarks, and what was noticed of it."""

    ensemble: Ensemble
    hyperparameters: Hyperparameters
    backward: TrustAndInverse
    landmarks: Array
    coordinates: Array
    component_shares: tuple[float, ...]
    is_torn: bool = False


def training_work(context: Context, entry: Entry) -> Work:
    """Return the finished `TrainingSet` of a candidate."""
    inputs = (context.prepared, entry.landmarks, entry.layouts)
    work = context.work(PLACEMENT, make_training_set, *inputs, index=entry.index)
    return context.runner.persist_stage("placement", [work])[0]


def fit_maps(context: Context, entry: Entry, spec: EnsembleSpec) -> Delayed:
    """Return the task of the `Maps` of a candidate, once all that is slow is finished."""
    if entry.neighbors:
        inputs = (context.prepared, entry.landmarks, entry.layouts, entry.neighbors)
        return task(_local_maps, *(work.value for work in inputs), index=entry.index)
    training, seed = training_work(context, entry), context.spec.seed
    common = {"dtype": spec.dtype, "seed": seed}
    patches = {"n_neighbors": entry.candidate.n_neighbors, "seed": seed}
    tuned, backward = context.runner.persist_stage(
        "tuning",
        [
            _tuning_work(context, training, spec),
            context.work(INVERSE, fit_trust_and_inverse, context.prepared, training, **patches),
        ],
    )
    members = [
        context.work(MEMBER, fit_member, training, tuned, index=index, **common)
        for index in range(spec.n_members)
    ]
    parts = (training, tuned, backward, *context.runner.persist_stage("members", members))
    return task(_ensemble_maps, *(work.value for work in parts), dtype=spec.dtype)


def _tuning_work(context: Context, training: Work, spec: EnsembleSpec) -> Work:
    """Return the work of the `Hyperparameters`. The pilots of a round run side by side."""
    runner, common = context.runner, {"dtype": spec.dtype, "seed": context.spec.seed}
    given: dict[str, Any] = {"n_hidden": spec.n_hidden, "manifold_penalty": spec.manifold_penalty}

    def errors(choices: list[Hyperparameters]) -> list[float]:
        pilot = partial(task, pilot_error, training.value, **common)
        return runner.compute("tuning", [pilot(hyperparameters=choice) for choice in choices])

    def tuning() -> Delayed:
        shape, placed = runner.fetch(training.value.inputs.shape, training.value.has_placed_rows)
        return shared(tune_members(errors, shape[0], placed, **given))

    return context.store.get_or_compute(TUNING, ([training.key], given | common), tuning)


def _ensemble_maps(
    training: TrainingSet,
    tuned: Hyperparameters,
    backward: TrustAndInverse,
    *members: Member,
    dtype: str,
) -> Maps:
    """Weigh the members by their out-of-sample residuals, and drop those with no weight."""
    residuals, errors = zip(*((member.residuals, member.error) for member in members), strict=True)
    networks, weights = weighted_members([member.network for member in members], residuals)
    ensemble = Ensemble(
        networks, weights, errors, relative_error(np.tensordot(weights, residuals, 1)), dtype
    )
    coordinates = training.targets[: training.n_landmarks]
    return Maps(
        ensemble,
        tuned,
        backward,
        training.landmarks,
        coordinates,
        training.component_shares,
        training.is_torn,
    )


def _local_maps(
    prepared: Prepared, landmarks: Landmarks, layouts: Layouts, found: Neighbors, index: int
) -> Maps:
    """Put a unit on each landmark, both ways. On a sheet each has its patch's slopes."""
    points, coordinates = landmarks.points, layouts.coordinates[index]
    forward = blend_of(points, coordinates, found, landmarks.index)
    shown = nearest(coordinates[:SCORED_ROWS], coordinates, 5)
    spacing = float(np.median(shown.distances[:, -1])) or 1.0
    inverse = Blend(
        coordinates,
        points,
        spacing,
        np.inf,
        n_rounds=1,
        sharpness=1.0,
        index=RegionIndex(coordinates),
    )
    trust: Trust | DensityTrust
    if layouts.candidates[index].keeps_distances:
        discs = tangent_discs(prepared.projection, points, found, coordinates.shape[1])
        discs, n_held_out = replace(discs, index=landmarks.index), n_reserved(len(prepared.points))
        trust = calibrated(
            discs, found.positions, prepared.points, prepared.squared_residuals, n_held_out
        )
        slopes = local_slopes(points, coordinates, found.positions, discs.tangents)
        forward = replace(forward, n_active=SHEET_UNITS, n_rounds=3, slopes=slopes)
        inverse = replace(inverse, n_active=SHEET_UNITS, slopes=np.linalg.pinv(slopes, 1e-3))
    else:
        if landmarks.index and landmarks.index.centres:
            forward = replace(forward, index=replace(landmarks.index, n_probes=MAP_PROBES))
        trust = fit_density_trust(prepared, replace(landmarks, index=forward.index), found)
    rows = slice(SCORED_ROWS)
    error = relative_error(
        (coordinates[rows] - forward.without_nearest(points[rows])) / rms_radius(coordinates)
    ) * math.sqrt(coordinates.shape[1])
    shares = np.bincount(layouts.labels[layouts.labels != OUTLIER])
    return Maps(
        Ensemble((forward,), (1.0,), (error,), error, "float64"),
        Hyperparameters("blend", len(points), SCALE, 0.0),
        TrustAndInverse(trust, inverse),
        points,
        coordinates,
        tuple((shares / shares.sum()).tolist()),
    )
