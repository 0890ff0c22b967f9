"""The steps of t-SNE's descent. Clusters form and find their places first, and then they spread."""

from dataclasses import dataclass

import numpy as np

# A grid in more dimensions would have too many nodes.
MAX_GRID_COMPONENTS = 3
# Up to this many points, even the first steps can afford the grid's exact forces.
SMALL_LAYOUT = 5000


@dataclass(frozen=True)
class Step:
    """One step of descent.

    Attributes
    ----------
    exaggeration
        The factor on the attraction.
    pace
        The learning rate, as a share of the usual one: the count of points over the exaggeration.
    n_partners
        How many random others repel each point, or 0 for all others, by way of the grid.
    softening
        What is added to squared distances in the sampled repulsion.
    """

    exaggeration: float
    momentum: float
    pace: float = 1.0
    n_partners: int = 0
    softening: float = 0.0


@dataclass(frozen=True)
class Schedule:
    """The median radius of the start, in widths of the kernel, and the steps from there."""

    radius: float
    steps: list[Step]


def fresh_schedule(count: int, n_components: int) -> Schedule:
    """Return the schedule for `count` points that start from their principal components."""
    if count <= SMALL_LAYOUT and n_components <= MAX_GRID_COMPONENTS:
        forming = [Step(value, 0.8) for value in (*[12.0] * 150, *np.geomspace(12, 1, 100))]
        return Schedule(0.01, forming + [Step(1.0, 0.9)] * 400)
    # Only the broad arrangement matters yet, and a few partners suffice for that.
    forming = [Step(value, 0.8, n_partners=4) for value in np.geomspace(12, 4, 100)]
    return Schedule(1.0, forming + _spreading(count, n_components))


def refit_schedule(count: int, n_components: int) -> Schedule:
    """Return the schedule for points that start from an earlier map, whose clusters have formed."""
    # Each radius is near the one at which such layouts end. A smaller one, more exaggeration or
    # more steps would let clusters drift.
    if n_components > MAX_GRID_COMPONENTS:
        return Schedule(15.0, _spreading(count, n_components))
    return Schedule(30.0, [Step(value, 0.9) for value in (*np.geomspace(1.2, 1, 75), *[1.0] * 100)])


def _spreading(count: int, n_components: int) -> list[Step]:
    if n_components > MAX_GRID_COMPONENTS:
        # A rare close pair would throw both points out of their cluster, so it is softened, and a
        # falling pace averages out the remaining noise.
        paces = np.geomspace(1, 0.03, 400)
        return [Step(1.0, 0.8, pace, n_partners=16, softening=2.0) for pace in paces]
    # Steps are cheap where points are few, so those layouts settle for longer.
    n_settling = int(np.clip(400 * SMALL_LAYOUT // count, 75, 400))
    return [Step(value, 0.9) for value in (*np.geomspace(4, 1, 75), *[1.0] * n_settling)]
