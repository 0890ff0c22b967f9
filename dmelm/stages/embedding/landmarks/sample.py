"""Landmarks that are the sample's own rows."""

from dmelm.kernels.embedding.landmarks import LandmarkPlan, Landmarks
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.landmarks.base import POINTS, LandmarkSet, finished_sets


def sample_rows(context: Context, count: int) -> LandmarkSet:
    """Return the first `count` distinct rows of the sample, which a plan makes all of them."""
    plan = LandmarkPlan(count, "sample")
    return finished_sets(context, context.work(POINTS, _rows, context.prepared, plan=plan))[0]


def _rows(prepared: Prepared, plan: LandmarkPlan) -> Landmarks:
    return Landmarks(plan, prepared.points[: plan.count], are_rows=True)
