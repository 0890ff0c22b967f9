"""t-SNE (van der Maaten and Hinton, 2008), from a start that the data alone decides."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, median_radius, tiles
from dmelm.kernels.embedding.guide import Guide
from dmelm.kernels.embedding.tsne_schedule import Step
from dmelm.kernels.neighbors import Neighbors
from dmelm.kernels.randomness import generator
from dmelm.kernels.regions import RegionIndex

# Enough for the float32 in which the sharpness is held.
BISECTIONS = 14
# Below this, handing the attraction to a second thread costs more than it saves.
MIN_THREADED_ROWS = 10_000
# In median radii. A point that lies farther out counts as if it lay here.
MAX_START_RADIUS = 5.0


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
    squares = found.distances[:, 1:] ** 2 - found.distances[:, 1:2] ** 2
    squares = (squares / np.maximum(squares.mean(axis=1, keepdims=True), 1e-300)).astype(np.float32)
    # Each row's sharpness is bisected, by its logarithm, until the entropy is the perplexity's.
    power = np.zeros(len(squares), np.float32)
    for reach in 4 * 0.5 ** np.arange(BISECTIONS, dtype=np.float32):
        exponents = np.minimum(np.exp(power)[:, None] * squares, 50)
        shares = np.exp(-exponents)
        totals = np.einsum("ij->i", shares)
        entropy = np.log(totals) + np.einsum("ij,ij->i", shares, exponents) / totals
        power += np.where(entropy > np.log(perplexity), reach, -reach)
    return np.asarray(shares / totals[:, None])


def joint_affinities(positions: Array, conditional: Array) -> sparse.csr_array:
    """Return the upper triangle of P, from each row's neighbours, of which it is the first."""
    count, others = len(conditional), positions[:, 1:]
    rows = np.arange(count, dtype=others.dtype)[:, None]
    ends = (np.minimum(rows, others).ravel(), np.maximum(rows, others).ravel())
    return sparse.csr_array((conditional.ravel() / (2 * count), ends), (count, count))


def principal_scores(points: Array, n_components: int) -> Array:
    """Return the points' leading principal components, each with its longer tail to the right.

    The signs follow from the points as a set, and not from their order or their columns' basis.
    """
    centre, radius = np.median(points, axis=0), median_radius(points)
    scaled = np.empty(points.shape, np.float32)
    for span in tiles(*points.shape):
        tile = (points[span].astype(np.float64) - centre) / radius
        lengths = np.linalg.norm(tile, axis=1, keepdims=True)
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


def optimise(
    pairs: sparse.csr_array,
    start: Array,
    steps: list[Step],
    index: RegionIndex | None = None,
    guide: Guide | None = None,
) -> Array:
    """Return the layout after these steps of gradient descent from `start`."""
    from dmelm.kernels.embedding.repulsion import repulsion
    from dmelm.kernels.embedding.sampled_repulsion import SampledRepulsion
    from dmelm.kernels.embedding.tsne_loops import attraction, descend, wide_attraction

    count, n_components = start.shape
    order = np.arange(count)
    if index is not None and index.regions is not None:
        # In the order of their regions, a row's neighbours lie near it in memory.
        order = np.argsort(index.regions, kind="stable")
    pairs, places = pairs[order], start[order]
    guide = guide.reordered(order) if guide else None
    slots = np.argsort(order).astype(np.uint32)
    edges = (pairs.indptr.astype(np.uint32), slots[pairs.indices], pairs.data.astype(np.float32))
    attract = attraction if n_components <= 3 else wide_attraction
    pull = partial(attract, *edges, places, (0,) * n_components)
    sampled_repulsion = SampledRepulsion(count)
    velocity, gains = np.zeros(places.size, np.float32), np.ones(places.size, np.float32)
    with ThreadPoolExecutor(1) as helper:
        for step in steps:
            pulled = helper.submit(pull).result if count >= MIN_THREADED_ROWS else pull
            if step.n_partners:
                push = sampled_repulsion(places, step.n_partners, step.softening)
            else:
                push = repulsion(places)
            slope = np.float32(step.exaggeration) * pulled() - push
            if guide:
                slope += guide.pull(places)
            rate = step.pace * count / step.exaggeration
            descend(places.ravel(), velocity, gains, slope.ravel(), rate, step.momentum)
    return places[slots].astype(np.float64)
