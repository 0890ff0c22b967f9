"""The moments of a block under several groupings of its rows, such as levels and classes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy import sparse

from dmelm.kernels.arrays import Array
from dmelm.kernels.atlas.markers import ClusterMoments, cluster_moments


def grouping_moments(
    rows: Array, groupings: Sequence[Array], n_groups: Sequence[int]
) -> list[ClusterMoments]:
    """Return the `cluster_moments` of dense rows under each grouping. Group -1 leaves a row out.

    Levels of clusters and classes mostly nest, so few combinations of their groups occur. Then the
    values are summed once, by combination, and not once for each grouping.
    """
    pairs = list(zip(groupings, n_groups, strict=True))
    combinations, n_combinations = np.zeros(rows.shape[0], np.int64), 1
    for groups, count in pairs:
        combinations, distinct = pd.factorize(combinations * (count + 1) + groups + 1)
        n_combinations = len(distinct)
    # This keeps the moments of the combinations to twice the size of the result.
    if len(pairs) < 2 or n_combinations > 2 * sum(n_groups):
        return [cluster_moments(rows, groups, count) for groups, count in pairs]
    parts = cluster_moments(rows, combinations, n_combinations)
    examples = np.empty(n_combinations, np.intp)
    examples[combinations] = np.arange(len(combinations))
    return [_merged(parts, groups[examples], count) for groups, count in pairs]


def _merged(parts: ClusterMoments, groups: Array, n_groups: int) -> ClusterMoments:
    """Return the moments of the groups, where part i belongs to ``groups[i]``."""
    kept = np.flatnonzero(groups >= 0)
    adding = sparse.csr_array(
        (np.ones(len(kept), np.int64), (groups[kept], kept)), (n_groups, len(groups))
    )
    counts = adding @ parts.counts
    means = adding @ (parts.counts * parts.means) / np.maximum(counts, 1)
    squares = adding @ (parts.squares + parts.counts * (parts.means - means[groups]) ** 2)
    return ClusterMoments(adding @ parts.sizes, counts, means, squares, adding @ parts.nonzeros)
