"""Putting a fitted embedding together from its finished parts."""

from collections.abc import Sequence

import numpy as np

from dmelm.kernels.embedding.diagnostics import diagnose
from dmelm.kernels.embedding.inverse import TrustAndInverse, round_trip_error
from dmelm.kernels.embedding.landmarks import n_reserved
from dmelm.kernels.embedding.members import Hyperparameters, Member, relative_error
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.embedding.training_set import TrainingSet
from dmelm.kernels.ensembles import weighted_members
from dmelm.model.embedding import Embedder, Ensemble, Manifold, Search

MAX_ORIGIN_ROWS = 20_000
ROUND_TRIP_ROWS = 2000


def complete_manifold(
    prepared: Prepared,
    training: TrainingSet,
    hyperparameters: Hyperparameters,
    backward: TrustAndInverse,
    *members: Member,
    search: Search,
    dtype: str,
) -> Manifold:
    ensemble = select(members, dtype)
    origin = ensemble(prepared.points[:MAX_ORIGIN_ROWS]).mean(axis=0)
    reserved = slice(-min(n_reserved(len(prepared.points)), ROUND_TRIP_ROWS), None)
    return Manifold(
        Embedder(prepared.projection, ensemble, origin),
        backward.trust,
        backward.inverse,
        round_trip_error(backward, prepared, ensemble(prepared.points[reserved]), reserved),
        training.landmarks,
        training.targets[: training.n_landmarks] - origin,
        search,
        hyperparameters,
        diagnose(
            prepared,
            ensemble,
            ensemble.error,
            search.chosen,
            search.candidates,
            training.component_shares,
            training.is_torn,
        ),
    )


def select(members: Sequence[Member], dtype: str) -> Ensemble:
    """Weigh the members by their out-of-sample residuals, and drop those with no weight."""
    residuals = [member.residuals for member in members]
    networks, weights = weighted_members([member.network for member in members], residuals)
    return Ensemble(
        networks,
        weights,
        tuple(member.error for member in members),
        relative_error(np.tensordot(weights, residuals, 1)),
        dtype,
    )
