"""t-SNE (van der Maaten and Hinton, 2008) in 1 to 3 dimensions, from coarse to fine."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array, median_radius, spans
from dmelm.kernels.embedding.blend import blend_of
from dmelm.kernels.embedding.guide import Guide
from dmelm.kernels.neighbors import Neighbors, with_self_first
from dmelm.kernels.randomness import generator
from dmelm.kernels.regions import RegionIndex, build_index

# A row on a curve has few true neighbours: more would join the curve to itself or to others.
PERPLEXITY, CURVE_PERPLEXITY = 15, 5
# Each level has this many times the rows of the one before, and the first at most `COARSEST`.
GROWTH, COARSEST = 15, 5000
MOMENTUM = 0.9
FINE_STEPS, FINE_EXAGGERATION = 150, 4.0
# A small layout is cheap, and has no finer level to mend it.
SMALL_STEPS, EARLY_STEPS, EARLY_EXAGGERATION = 400, 150, 12.0
BISECTIONS = 14
# Below this, handing the attraction to a second thread costs more than it saves.
MIN_THREADED_ROWS = 10_000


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
    own = np.arange(count, dtype=others.dtype)[:, None]
    ends = (np.minimum(own, others).ravel(), np.maximum(own, others).ravel())
    return sparse.csr_array((conditional.ravel() / (2 * count), ends), (count, count))


def coarse_layout(points: Array, n_components: int, perplexity: int) -> Array:
    """Return a start for all `points`: a layout of a part of them, and the rest placed by its map.

    Points are in random order. Where they are few, the start is their principal components.
    """
    if len(points) <= COARSEST:
        start = np.zeros((len(points), n_components), np.float32)
        start[:, : points.shape[1]] = points[:, :n_components] / median_radius(points)
        # The jitter parts rows that differ only in later components.
        jitter = generator(0, "start").standard_normal(start.shape, np.float32)
        return np.asarray(0.01 * (start.clip(-5, 5) + 1e-3 * jitter))
    index = build_index(points[: max(len(points) // GROWTH, COARSEST // 4)], n_probes=3)
    found = with_self_first(
        index.query(index.points, n_neighbors_for(perplexity) + 1), np.arange(len(index.points))
    )
    pairs = joint_affinities(found.positions, conditional_affinities(found, perplexity))
    places = optimise(
        pairs, coarse_layout(index.points, n_components, perplexity), index, is_last=False
    )
    blend = replace(blend_of(index.points, places, found, index), n_active=4, n_rounds=3)
    start = np.vstack([blend(points[span]) for span in spans(len(points), 2**15)])
    return np.asarray(start + 0.01 * generator(0, "start").standard_normal(start.shape), np.float32)


def optimise(
    pairs: sparse.csr_array,
    start: Array,
    index: RegionIndex | None = None,
    guide: Guide | None = None,
    is_last: bool = True,
) -> Array:
    """Return the layout after gradient descent from `start`, under a falling exaggeration."""
    from dmelm.kernels.embedding.repulsion import repulsion
    from dmelm.kernels.embedding.tsne_loops import attraction, descend

    # In the order of their regions, a row's neighbours lie near it in memory.
    count = len(start)
    order = (
        np.arange(count)
        if index is None or index.regions is None
        else np.argsort(index.regions, kind="stable")
    )
    pairs = pairs[order]
    slots = np.argsort(order).astype(np.uint32)
    edges = (pairs.indptr.astype(np.uint32), slots[pairs.indices], pairs.data.astype(np.float32))
    places, guide = start[order], guide and guide.reordered(order)
    velocity, gains = np.zeros(places.size, np.float32), np.ones(places.size, np.float32)
    with ThreadPoolExecutor(1) as helper:
        for exaggeration, momentum in _schedule(count, is_last):
            pull = partial(attraction, *edges, places, (0,) * places.shape[1])
            pulled = helper.submit(pull).result if count >= MIN_THREADED_ROWS else pull
            push = repulsion(places)
            slope = np.float32(exaggeration) * pulled() - push
            if guide:
                slope += guide.pull(places)
            descend(places.ravel(), velocity, gains, slope.ravel(), count / exaggeration, momentum)
    return places[slots].astype(np.float64)


def _schedule(count: int, is_last: bool) -> list[tuple[float, float]]:
    """Return each step's exaggeration and momentum. Clusters form first, and then they spread."""
    if count > COARSEST:
        n_settling = max(FINE_STEPS // 2, SMALL_STEPS * COARSEST // count)
        falling = np.geomspace(FINE_EXAGGERATION, 1 if is_last else 2, FINE_STEPS // 2)
        return [(value, MOMENTUM) for value in (*falling, *[1.0] * n_settling * is_last)]
    falling = np.geomspace(EARLY_EXAGGERATION, 1 if is_last else 2, 2 * EARLY_STEPS // 3)
    early = [(value, 0.8) for value in (*[EARLY_EXAGGERATION] * EARLY_STEPS, *falling)]
    return early + [(1.0, MOMENTUM)] * SMALL_STEPS * is_last
