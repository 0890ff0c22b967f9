"""The paper's map: an ensemble of extreme learning machines."""

from functools import partial
from typing import Any

import numpy as np
from dask.delayed import Delayed

from dmelm.engine.running import shared, task
from dmelm.kernels.embedding.inverse import (
    TrustAndInverse,
    fit_trust_and_inverse,
    round_trip_error,
)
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
from dmelm.kernels.ensembles import weighted_members
from dmelm.model.embedding import Ensemble
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.maps.base import Backward, Forward, MapFitter
from dmelm.stages.embedding.search import Entry
from dmelm.storage.work import Stage, Work

PLACEMENT = Stage("placement", TrainingSet)
TUNING = Stage("tuning", Hyperparameters)
INVERSE = Stage("inverse", TrustAndInverse)
MEMBER = Stage("member", Member)
# The mean of this many sample rows' coordinates becomes zero.
ORIGIN_ROWS = 20_000


class EnsembleFitter(MapFitter):
    def forward(self, context: Context, entry: Entry) -> Delayed:
        spec, training = context.spec, context.once(_training_set, entry)
        tuned = context.finish("tuning", _tuning(context, training))
        settings: dict[str, Any] = {"dtype": spec.dtype, "seed": spec.seed}
        members = [
            context.work(MEMBER, fit_member, training, tuned, index=index, **settings)
            for index in range(spec.n_members)
        ]
        members = context.runner.persist_stage("members", members)
        parts = (context.prepared, training, tuned, *members)
        return task(_forward, *(work.value for work in parts), dtype=spec.dtype)

    def backward(self, context: Context, entry: Entry, forward: Delayed) -> Delayed:
        inputs = (context.prepared, context.once(_training_set, entry))
        settings = {"n_neighbors": entry.candidate.n_neighbors, "seed": context.spec.seed}
        work = context.work(INVERSE, fit_trust_and_inverse, *inputs, **settings)
        fitted = context.finish("inverse", work)
        return task(_backward, context.prepared.value, fitted.value, forward)


def _training_set(context: Context, entry: Entry) -> Work:
    inputs = (context.prepared, entry.landmarks.work, entry.layout)
    return context.finish("placement", context.work(PLACEMENT, make_training_set, *inputs))


def _tuning(context: Context, training: Work) -> Work:
    """Return the work of the `Hyperparameters`. The pilots of a round run side by side."""
    runner, spec = context.runner, context.spec
    common = {"dtype": spec.dtype, "seed": spec.seed}
    given: dict[str, Any] = {"n_hidden": spec.n_hidden, "manifold_penalty": spec.manifold_penalty}

    def errors(choices: list[Hyperparameters]) -> list[float]:
        pilot = partial(task, pilot_error, training.value, **common)
        return runner.compute("tuning", [pilot(hyperparameters=choice) for choice in choices])

    def tuning() -> Delayed:
        shape, placed = runner.fetch(training.value.inputs.shape, training.value.has_placed_rows)
        return shared(tune_members(errors, shape[0], placed, **given))

    return context.store.get_or_compute(TUNING, ([training.key], given | common), tuning)


def _forward(
    prepared: Prepared, training: TrainingSet, tuned: Hyperparameters, *members: Member, dtype: str
) -> Forward:
    """Weigh the members by their out-of-sample residuals, and drop those with no weight."""
    residuals = [member.residuals for member in members]
    networks, weights = weighted_members([member.network for member in members], residuals)
    ensemble = Ensemble(networks, tuple(weight for weight in weights if weight), dtype)
    return Forward(
        ensemble,
        training.landmarks,
        training.targets[: training.n_landmarks],
        origin=ensemble(prepared.points[:ORIGIN_ROWS]).mean(axis=0),
        error=relative_error(np.tensordot(weights, residuals, 1)),
        member_weights=weights,
        manifold_penalty=tuned.manifold_penalty,
        settings={"units": tuned.units, "scale": tuned.scale},
    )


def _backward(prepared: Prepared, fitted: TrustAndInverse, forward: Forward) -> Backward:
    error = round_trip_error(prepared, forward.map, fitted.inverse, fitted.trust.projection)
    return Backward(fitted.trust, fitted.inverse, error)
