"""Landmarks that are k-means centres of the sample, which cover it and average its noise out."""

from functools import partial

from dmelm.engine.running import task
from dmelm.kernels.embedding.landmarks import farthest_seeds, k_means_landmarks
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.landmarks.base import POINTS, LandmarkSet, finished_sets


def farthest_centres(context: Context, count: int) -> LandmarkSet:
    """Return centres that start from farthest points, and so cover sparse parts too."""
    return context.once(_all_farthest_centres)[count]


def _all_farthest_centres(context: Context) -> dict[int, LandmarkSet]:
    """Find all such sets of the plan together: the finest one's seeds serve the others."""
    plans = [plan for plan in context.plan.sample_landmarks if plan.seeding == "farthest"]
    points = context.prepared.value.points
    seeds = task(farthest_seeds, points, count=max(plan.count for plan in plans))
    find = partial(task, k_means_landmarks, points, seeds)
    work = [
        context.store.get_or_compute(POINTS, (context.prepared.key, plan), partial(find, plan=plan))
        for plan in plans
    ]
    return dict(zip((plan.count for plan in plans), finished_sets(context, *work), strict=True))
