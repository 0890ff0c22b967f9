"""t-SNE (van der Maaten and Hinton, 2008) with the repulsion between all pairs.

For a few thousand landmarks, matrix products give that several times faster than a Barnes-Hut
tree gives its estimate.
"""

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, spans, squared_norms
from dmelm.kernels.embedding.ltsa import on_principal_axes
from dmelm.kernels.neighbors import neighborhoods

# Steps, exaggeration and momentum: clusters form first, and then they spread.
PHASES = ((200, 12.0, 0.5), (300, 1.0, 0.8))
STRIP_ROWS = 64
BISECTIONS = 40


def tsne(points: Array, perplexity: int, n_components: int) -> Array:
    """Gradient descent with a gain for each coordinate, from the principal components."""
    pairs = affinities(points, perplexity)
    leading = on_principal_axes(points)[:, :n_components]
    places = np.zeros((len(points), n_components))
    places[:, : leading.shape[1]] = leading * (1e-4 / leading[:, 0].std())
    rate = max(len(points) / PHASES[0][1], 200)
    for n_steps, exaggeration, momentum in PHASES:
        step, gains = np.zeros_like(places), np.ones_like(places)
        for _ in range(n_steps):
            slope = exaggeration * attraction(pairs, places) - repulsion(places)
            gains = np.maximum(np.where(step * slope < 0, gains + 0.2, gains * 0.8), 0.01)
            step = momentum * step - rate * gains * slope
            places += step
            places -= places.mean(axis=0)
    return places


def affinities(points: Array, perplexity: int) -> sparse.csr_array:
    """The upper triangle of the symmetric P, over three times `perplexity` neighbours."""
    found = neighborhoods(points, min(3 * perplexity, len(points) - 1))
    squares = found.distances[:, 1:] ** 2 - found.distances[:, 1:2] ** 2
    squares /= np.maximum(squares.mean(axis=1, keepdims=True), 1e-300)
    # Each row's sharpness is bisected, by its logarithm, until the entropy is the perplexity's.
    power = np.zeros((len(points), 1))
    for reach in 10 * 0.5 ** np.arange(BISECTIONS):
        exponents = np.exp(power) * squares
        shares = np.exp(-np.minimum(exponents, 50))
        totals = shares.sum(axis=1, keepdims=True)
        entropy = np.log(totals) + (shares * exponents).sum(axis=1, keepdims=True) / totals
        power += np.where(entropy > np.log(perplexity), reach, -reach)
    starts = np.arange(0, shares.size + 1, shares.shape[1])
    values = (shares / totals / (2 * len(points))).ravel()
    halves = sparse.csr_array((values, found.positions[:, 1:].ravel(), starts), (len(points),) * 2)
    return sparse.triu(halves + halves.T, format="csr").astype(np.float32)


def attraction(pairs: sparse.csr_array, places: Array) -> Array:
    """``sum_j p_ij w_ij (y_i - y_j)``, with ``w = 1 / (1 + |y_i - y_j|^2)``."""
    counts, divisors = np.diff(pairs.indptr), np.ones_like(pairs.data)
    for column in places.T.astype(np.float32, order="C"):
        gaps = np.repeat(column, counts)
        gaps -= column.take(pairs.indices)
        divisors += np.square(gaps, out=gaps)
    pulls = sparse.csr_array((pairs.data / divisors, pairs.indices, pairs.indptr), pairs.shape)
    padded = np.column_stack([places, np.ones(len(places))])
    sums = pulls @ padded + pulls.T @ padded
    return np.asarray(sums[:, -1:] * places - sums[:, :-1])


def repulsion(places: Array) -> Array:
    """``sum_j w_ij^2 (y_i - y_j) / sum w``, meeting each pair once in a cache-sized strip."""
    count, ones, norms = len(places), np.ones(len(places)), squared_norms(places)
    # The product of a row of each is 1 / w.
    left = np.column_stack([places, ones, norms]).astype(np.float32)
    right = np.column_stack([-2 * places, 1 + norms, ones]).astype(np.float32)
    across = np.ascontiguousarray(right.T)
    sums, buffer = np.zeros_like(left), np.empty(STRIP_ROWS * count, np.float32)
    for strip in spans(count, STRIP_ROWS):
        rows, first = left[strip], strip.start
        squares = buffer[: len(rows) * (count - first)].reshape(len(rows), -1)
        np.matmul(rows, across[:, first:], out=squares)
        np.divide(1, np.square(squares, out=squares), out=squares)
        np.fill_diagonal(squares, 0)
        sums[strip] += squares @ left[first:]
        sums[strip.stop :] += squares[:, len(rows) :].T @ rows
    # The sum of w is that of w^2 / w.
    total = np.einsum("ij,ij->", sums, right, dtype=np.float64)
    return np.asarray((sums[:, -2:-1] * places - sums[:, :-2]) / total)
