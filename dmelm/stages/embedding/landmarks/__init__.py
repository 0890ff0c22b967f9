"""The kinds of landmarks, by the names that a plan gives them."""

from dmelm.kernels.embedding.landmarks import LandmarkPlan
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.landmarks.base import LandmarkFinder, LandmarkSet
from dmelm.stages.embedding.landmarks.k_means import farthest_centres
from dmelm.stages.embedding.landmarks.regions import region_means
from dmelm.stages.embedding.landmarks.rows import gathered_landmarks
from dmelm.stages.embedding.landmarks.sample import sample_rows

LANDMARKS: dict[str, LandmarkFinder] = {
    "sample": sample_rows,
    "farthest": farthest_centres,
    "rows": gathered_landmarks,
    "regions": region_means,
}


def find_landmarks(context: Context, plan: LandmarkPlan) -> LandmarkSet | None:
    """Return the planned set, which is found only once, or None if it is not worth trying."""
    return context.once(LANDMARKS[plan.seeding], plan.count)
