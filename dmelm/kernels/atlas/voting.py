"""Labels for new rows, by a weighted vote of their nearest landmarks."""

import numpy as np

from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.neighbors import Neighbors

# A transferred label is the vote of the best `N_VOTERS` among the `N_CANDIDATES` nearest.
N_VOTERS, N_CANDIDATES = 10, 30
# A landmark's radius counts up to this multiple of the row's own, both squared. Beyond that it is
# an outlier or in another group, and no better a neighbour for it.
MAX_RADIUS_RATIO = 1.5


def vote(found: Neighbors, codes: Array, weights: Array | float = 1.0) -> tuple[Array, Array]:
    """Return each row's winning code, and the share of the vote that it got.

    Landmark j votes for ``codes[j]``, with `weights` over its distance, so a row that is itself a
    landmark keeps its code. A code of -1 does not vote, and wins only where there is no other.
    """
    ballots, distances = codes[found.positions], found.distances.clip(1e-150, 1e150)
    weights = weights * (ballots >= 0) / distances
    winners = ballots[:, 0].astype(np.int32)
    shares = (winners >= 0).astype(np.float64)
    # Most rows' landmarks all agree.
    divided = np.flatnonzero((ballots != ballots[:, :1]).any(axis=1))
    for span in tiles(len(divided), ballots.shape[1] ** 2):
        rows = divided[span]
        agrees = ballots[rows, :, None] == ballots[rows, None]
        totals = np.einsum("nij,nj->ni", agrees, weights[rows])
        winners[rows] = ballots[rows, totals.argmax(axis=1)]
        shares[rows] = totals.max(axis=1) / weights[rows].sum(axis=1)
    return winners, np.minimum(shares, 1)


def squared_radii(found: Neighbors) -> Array:
    """Return each landmark's mean squared distance to its neighbours, of which it is the first."""
    others = found.distances[:, 1:]
    return np.asarray((others**2).sum(axis=1) / max(others.shape[1], 1))


def vote_without_hubs(found: Neighbors, codes: Array, radii: Array) -> tuple[Array, Array]:
    """Return the `vote` of the landmarks that are nearest for their `squared_radii`.

    In many dimensions the least noisy rows are near to all others, so their label would win far
    too often. Taking off each landmark's usual squared distance evens that out.
    """
    squares = found.distances.clip(max=1e150) ** 2
    largest = MAX_RADIUS_RATIO * squares[:, :N_VOTERS].mean(axis=1, keepdims=True)
    adjusted = squares - np.minimum(radii[found.positions], largest)
    best = np.argsort(adjusted, axis=1, kind="stable")[:, :N_VOTERS]
    parts = (np.take_along_axis(part, best, 1) for part in (found.positions, found.distances))
    return vote(Neighbors(*parts), codes, N_VOTERS - np.arange(best.shape[1]))
