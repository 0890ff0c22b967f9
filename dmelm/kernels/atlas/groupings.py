"""The moments of a block under several groupings of its rows, such as levels and classes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from dmelm.kernels.arrays import Array
from dmelm.kernels.atlas.markers import ClusterMoments, cluster_moments
from dmelm.kernels.atlas.sparse_markers import SparseSums, membership, sparse_sums


def grouping_moments(
    rows: Any, groupings: Sequence[Array], n_groups: Sequence[int]
) -> list[ClusterMoments | SparseSums]:
    """Return the moments of dense rows, or the sums of sparse ones, under each grouping.

    Group -1 leaves a row out.

    Levels of clusters and classes mostly nest, so few combinations of their groups occur. Then the
    values are summed once, by combination, and not once for each grouping.
    """
    pairs = list(zip(groupings, n_groups, strict=True))
    combinations, n_combinations = np.zeros(rows.shape[0], np.int64), 1
    for groups, count in pairs:
        combinations, distinct = pd.factorize(combinations * (count + 1) + groups + 1)
        n_combinations = len(distinct)
    examples = np.empty(n_combinations, np.intp)
    examples[combinations] = np.arange(len(combinations))
    if sparse.issparse(rows):
        sums = sparse_sums(rows, combinations, n_combinations)
        return [sums.merged(groups[examples], count) for groups, count in pairs]
    # This keeps the moments of the combinations to twice the size of the result.
    if len(pairs) < 2 or n_combinations > 2 * sum(n_groups):
        return [cluster_moments(rows, groups, count) for groups, count in pairs]
    parts = cluster_moments(rows, combinations, n_combinations)
    return [_merged(parts, groups[examples], count) for groups, count in pairs]


def _merged(parts: ClusterMoments, groups: Array, n_groups: int) -> ClusterMoments:
    """Return the moments of the groups, where part i belongs to ``groups[i]``."""
    adding = membership(groups, n_groups)
    counts = adding @ parts.counts
    means = adding @ (parts.counts * parts.means) / np.maximum(counts, 1)
    squares = adding @ (parts.squares + parts.counts * (parts.means - means[groups]) ** 2)
    return ClusterMoments(adding @ parts.sizes, counts, means, squares, adding @ parts.nonzeros)
