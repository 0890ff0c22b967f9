"""The exact search, against sorting every distance."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from dmelm.kernels.neighbors import BruteForceIndex


@pytest.mark.parametrize(("n_references", "count"), [(100, 5), (1003, 3), (9001, 2), (9001, 40)])
def test_ruling_out_groups_of_references_loses_no_neighbour(rng, n_references, count):
    references = rng.standard_normal((n_references, 12))
    # The last references are in no group.
    queries = references[-30:] + 0.1 * rng.standard_normal((30, 12))
    found, distances = BruteForceIndex(references).query(queries, count), cdist(queries, references)
    np.testing.assert_array_equal(found.positions, np.argsort(distances)[:, :count])
    np.testing.assert_allclose(found.distances, np.sort(distances)[:, :count])
