"""The affinities of t-SNE (van der Maaten and Hinton, 2008), and a start that no seed moves."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, median_radius, squared_norms, tiles
from dmelm.kernels.neighbors import Neighbors
from dmelm.kernels.randomness import generator

# Enough for the float32 in which the sharpness is held.
BISECTIONS = 14
# In median radii. A point that lies farther out counts as if it lay here.
MAX_START_RADIUS = 5.0
# The centre serves only to find those points, so the median of this many is near enough.
CENTRE_ROWS = 2000


@dataclass(frozen=True)
class Affinities:
    """Each row's neighbours, itself first, and its `conditional` probability for each other one."""

    neighbors: Neighbors
    conditional: Array
    perplexity: int


def n_neighbors_for(perplexity: int) -> int:
    return 2 * perplexity


def conditional_affinities(found: Neighbors, perplexity: float) -> Array:
    """Return ``p(j | i)`` for each row's neighbours, of which the first is the row itself."""
    count, n_others = len(found.distances), found.distances.shape[1] - 1
    affinities = np.empty((count, n_others), np.float32)
    for span in tiles(count, 4 * n_others):
        # Rows go along the last axis, where NumPy's loops are long.
        squares = np.square(found.distances[span, 1:].T, order="C")
        squares -= squares[0].copy()
        squares /= -np.maximum(squares.mean(axis=0), 1e-300)
        affinities[span] = _with_entropy(squares.astype(np.float32), np.log(perplexity)).T
    return affinities


def _with_entropy(logits: Array, entropy: float) -> Array:
    """Return the softmax of each column of `logits`, at the sharpness that gives this entropy."""
    log_sharpness = np.zeros(logits.shape[1], np.float32)
    exponents, shares = np.empty_like(logits), np.empty_like(logits)
    # Smaller shares would be subnormal numbers, which are slow.
    floor = np.full_like(logits, -50)
    for reach in 4 * 0.5 ** np.arange(BISECTIONS, dtype=np.float32):
        np.maximum(np.multiply(logits, np.exp(log_sharpness), out=exponents), floor, out=exponents)
        totals = np.exp(exponents, out=shares).sum(axis=0)
        reached = np.log(totals) - np.einsum("ij,ij->j", shares, exponents) / totals
        log_sharpness += np.where(reached > entropy, reach, -reach)
    return np.asarray(shares / totals)


def joint_affinities(positions: Array, conditional: Array) -> sparse.csr_array:
    """Return the symmetric P, from each row's neighbours, of which it is the first."""
    pairs = symmetric_sum(positions, conditional)
    pairs.data /= 2 * len(conditional)
    return pairs


def symmetric_sum(positions: Array, conditional: Array) -> sparse.csr_array:
    """Return the matrix of ``p(j | i) + p(i | j)``, with sorted indices."""
    count, n_others = conditional.shape
    index_type = sparse.get_index_dtype(maxval=2 * conditional.size)
    starts = np.arange(count + 1, dtype=index_type) * n_others
    others = positions[:, 1:].astype(index_type).ravel()
    # Each transposition sorts the indices, and sorted matrices are quick to add.
    incoming = sparse.csr_array((conditional.ravel(), others, starts), (count, count)).T.tocsr()
    del others
    return sparse.csr_array(incoming + incoming.T.tocsr())


def principal_scores(points: Array, n_components: int) -> Array:
    """Return the points' leading principal components, each with its longer tail to the right.

    The signs follow from the points as a set, and not from their order or their columns' basis.
    """
    some = points[:: len(points) // CENTRE_ROWS + 1].astype(np.float64)
    centre, radius = np.median(some, axis=0), median_radius(points)
    scaled = np.empty(points.shape, np.float32)
    for span in tiles(*points.shape):
        tile = (points[span] - centre) / radius
        lengths = np.sqrt(squared_norms(tile))[:, None]
        scaled[span] = tile / np.maximum(lengths / MAX_START_RADIUS, 1)
    scaled -= scaled.mean(axis=0, dtype=np.float64)
    axes = np.linalg.eigh((scaled.T @ scaled).astype(np.float64))[1][:, ::-1][:, :n_components]
    scores = np.zeros((len(points), n_components))
    scores[:, : axes.shape[1]] = scaled @ axes.astype(np.float32)
    return np.asarray(scores * np.where((scores**3).sum(axis=0) < 0, -1, 1))


def as_start(coordinates: Array, radius: float) -> Array:
    """Return the coordinates about their median, at this median radius, in float32."""
    start = (coordinates - np.median(coordinates, axis=0)) / (median_radius(coordinates) or 1.0)
    # t-SNE magnifies any difference, so the digits that depend on the processor are dropped.
    start = np.rint(start.clip(-MAX_START_RADIUS, MAX_START_RADIUS) * 256) / 256
    # The jitter separates points that differ only in other directions.
    start += 1e-3 * generator(0, "start").standard_normal(start.shape)
    return np.asarray(radius * start, np.float32)
