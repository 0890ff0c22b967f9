"""Patches of neighbouring rows, their tangent spaces, and the alignment matrix."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, spans, tiles

# Extents come from a Gram matrix, which keeps half the digits.
RANK_TOLERANCE = 1e-6
# The entries of the patches' bases that one sparse product takes, which bounds its memory.
ALIGNMENT_VALUES = 2**23


@dataclass(frozen=True)
class Patches:
    """One patch for each of n rows, of k + 1 rows each, with m tangent directions.

    Attributes
    ----------
    members : (n, k + 1)
        The row itself, then its neighbours from nearest to farthest.
    bases : (n, k + 1, m)
        Left singular vectors of the centred patch. Those past its numerical rank are zero.
    extents : (n, m)
        The matching singular values.
    radii : (n,)
        The distance to the farthest member.
    """

    members: Array
    bases: Array
    extents: Array
    radii: Array

    def within(self, positions: Array) -> "Patches":
        """Return the patches of these rows, with the rows that they hold numbered from 0."""
        if len(positions) == len(self.members):
            return self
        members = np.unique(self.members[positions], return_inverse=True)[1]
        return Patches(
            members, self.bases[positions], self.extents[positions], self.radii[positions]
        )


def join_patches(*parts: Patches) -> Patches:
    fields = zip(*((p.members, p.bases, p.extents, p.radii) for p in parts), strict=True)
    return Patches(*map(np.concatenate, fields))


def fit_patches(rows: Array, members: Array, n_components: int) -> Patches:
    """Return the tangent spaces of the patches ``rows[members]``."""
    count, size = members.shape
    bases = np.zeros((count, size, n_components))
    extents = np.zeros((count, n_components))
    radii = np.empty(count)
    rank = min(n_components, rows.shape[1], size)
    for span in tiles(count, size * max(size, rows.shape[1])):
        patches = rows[members[span]].astype(np.float64, copy=False)
        radii[span] = np.linalg.norm(patches[:, -1] - patches[:, 0], axis=1)
        patches -= patches.mean(axis=1, keepdims=True)
        bases[span, :, :rank], extents[span, :rank] = _leading_directions(patches, rank)
    return Patches(members, bases, extents, radii)


def _leading_directions(patches: Array, rank: int) -> tuple[Array, Array]:
    """Return left singular vectors and values, by way of the smaller Gram matrix."""
    is_tall = patches.shape[2] < patches.shape[1]
    squares, vectors = np.linalg.eigh(patches.mT @ patches if is_tall else patches @ patches.mT)
    extents = np.sqrt(np.maximum(squares[:, : -rank - 1 : -1], 0))
    # Directions past the rank are arbitrary, and would make I - GG' indefinite.
    extents[extents <= RANK_TOLERANCE * extents[:, :1]] = 0
    vectors = vectors[:, :, : -rank - 1 : -1]
    bases = patches @ vectors if is_tall else vectors - vectors.mean(axis=1, keepdims=True)
    lengths = np.where(extents > 0, np.linalg.norm(bases, axis=1), np.inf)
    return bases / lengths[:, None], extents


def alignment_matrix(patches: Patches) -> sparse.csr_array:
    """Return ``Phi = sum_i P_i (I - G_i G_i') P_i'``; G_i is a patch's bases and a constant."""
    n_patches, size, n_components = patches.bases.shape
    counts = patch_counts(patches)
    n_rows = len(counts)
    phi = sparse.diags_array(counts, format="csr")
    for span in spans(n_patches, max(ALIGNMENT_VALUES // (size * (n_components + 1)), 1)):
        bases = patches.bases[span]
        constant = np.full((len(bases), 1, size), size**-0.5)
        # Row (i, j) holds column j of G_i, so that the sum over patches is one sparse product.
        values = np.concatenate([constant, bases.mT], axis=1).ravel()
        columns = np.repeat(patches.members[span], n_components + 1, axis=0).ravel()
        starts = np.arange(0, len(values) + 1, size)
        stacked = sparse.csr_array(
            (values, columns.astype(np.int32), starts.astype(np.int32)),
            shape=(len(starts) - 1, n_rows),
        )
        phi = phi - stacked.T.tocsr() @ stacked
    return phi


def patch_counts(patches: Patches) -> Array:
    """Return how many patches hold each row: the diagonal of D."""
    return np.bincount(patches.members.ravel()).astype(np.float64)


def patch_graph(members: Array) -> sparse.csr_array:
    """Return the graph with an edge from each row that has a patch to that patch's members."""
    n_rows = members.max() + 1
    lengths = np.zeros(n_rows + 1, np.intp)
    lengths[members[:, 0] + 1] = members.shape[1]
    edges = (np.ones(members.size), members.flatten(), np.cumsum(lengths))
    return sparse.csr_array(edges, (n_rows, n_rows))
