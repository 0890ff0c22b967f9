"""The gradient descent of t-SNE, with the same result on any number of threads.

In a step the helper threads begin on the attraction while the caller begins on the repulsion, and
each joins the other when it is done. So the repulsion's few serial parts leave no thread idle.
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import sparse

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.guide import Guide
from dmelm.kernels.embedding.repulsion import repulsion
from dmelm.kernels.embedding.sampled_repulsion import SampledRepulsion
from dmelm.kernels.embedding.tsne_attraction import Attraction
from dmelm.kernels.embedding.tsne_loops import descend
from dmelm.kernels.embedding.tsne_schedule import Step
from dmelm.kernels.regions import RegionIndex
from dmelm.kernels.threads import Threads, even_spans

# With fewer rows for each thread, waking it costs more than it saves.
MIN_THREAD_ROWS = 2500


def optimise(
    pairs: sparse.csr_array,
    start: Array,
    steps: list[Step],
    index: RegionIndex | None = None,
    guide: Guide | None = None,
    n_threads: int = 1,
) -> Array:
    """Return the layout after these steps of descent from `start`. `pairs` is the symmetric P."""
    count, n_components = start.shape
    order = np.arange(count)
    if index is not None and index.regions is not None:
        # In the order of their regions, a row's neighbours lie near it in memory.
        order = np.argsort(index.regions, kind="stable")
    guides = [guide.reordered(order)] if guide else []
    places = np.ascontiguousarray(start[order], np.float32)
    velocity, gains, pulls = np.zeros_like(places), np.ones_like(places), np.empty_like(places)

    def move(step: Step, push: Callable[[slice], Array], springs: list[Array], span: slice) -> None:
        pushes = push(span)
        for spring in springs:
            pushes -= spring[span]
        descend(
            places[span].ravel(),
            velocity[span].ravel(),
            gains[span].ravel(),
            pulls[span].ravel(),
            pushes.ravel(),
            np.float32(step.exaggeration),
            np.float32(step.pace * count / step.exaggeration),
            np.float32(step.momentum),
        )

    with Threads(max(min(n_threads, count // MIN_THREAD_ROWS), 1)) as threads:
        attraction = Attraction(pairs, order, threads)
        sampled_repulsion = SampledRepulsion(count, n_components, threads)
        spans = even_spans(count, threads.count)
        for step in steps:
            finish_springs = threads.start(lambda guide: guide.pull(places), guides)
            finish_attraction = attraction.start(places, pulls)
            if step.n_partners:
                push = sampled_repulsion(places, step.n_partners, step.softening)
            else:
                push = repulsion(places, threads)
            finish_attraction()
            threads.map(partial(move, step, push, finish_springs()), spans)
    layout = np.empty(places.shape)
    layout[order] = places
    return layout
