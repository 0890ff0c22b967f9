"""Moving the pieces of a layout onto an earlier map."""

import numpy as np
from scipy.spatial.distance import pdist

from dmelm.kernels.embedding.alignment import aligned_in_pieces
from dmelm.kernels.embedding.components import OUTLIER


def test_pieces_return_to_their_places_and_a_new_one_goes_beside_them(rng):
    pieces = np.repeat([1, 2, 0], 50)
    shapes = rng.uniform(size=(150, 2))
    earlier = shapes + np.repeat([[0, 0], [3, 0], [0, 0]], 50, axis=0)
    # The earlier map put the rows of the new piece anywhere on the first.
    earlier[100:] = rng.uniform(size=(50, 2))
    turns = np.linalg.qr(rng.normal(size=(3, 2, 2)))[0]
    layout = np.einsum("ni,nij->nj", shapes, turns[pieces]) + 10 * pieces[:, None]
    pieces[0] = OUTLIER
    moved = aligned_in_pieces(layout, earlier, pieces)
    np.testing.assert_allclose(moved[:100], earlier[:100], atol=1e-12)
    np.testing.assert_allclose(pdist(moved[100:]), pdist(shapes[100:]))
    assert moved[100:, 0].min() > earlier[:, 0].max()
