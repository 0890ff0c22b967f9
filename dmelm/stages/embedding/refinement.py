"""Landmarks as the means of regions over every row, refined until they resolve a sheet."""

import logging
from collections.abc import Iterator
from functools import partial

from dmelm.engine.regions import neighbor_tasks, summing_by_region
from dmelm.engine.running import task
from dmelm.kernels.embedding.landmarks import Landmarks
from dmelm.kernels.embedding.refinement import (
    as_landmarks,
    first_regions,
    flat_share,
    region_counts,
    without_bridges,
    worth_trying,
)
from dmelm.kernels.neighbors import Neighbors, join_neighbors
from dmelm.kernels.regions import RegionIndex, RegionSums
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.memory import REGION_BYTES, most_that_fit
from dmelm.storage.work import Stage, Work

log = logging.getLogger(__name__)
REGIONS = Stage("regions", 1, RegionIndex)
SUMS = Stage("sums", 1, RegionSums)
MEANS = Stage("means", 1, Landmarks)
NEIGHBORS = Stage("neighbors", 1, Neighbors)
LLOYD_PASSES = 2


def refined_landmarks(context: Context) -> Iterator[tuple[Work, Work]]:
    """Yield ever finer `Landmarks` that may resolve the sheet, each with their `Neighbors`."""
    spec, runner = context.spec, context.runner
    m, n_neighbors = spec.n_components, spec.n_neighbors or 2 * spec.n_components + 5
    counts = region_counts(context.rows.n_rows, context.most_rows)
    most = most_that_fit(runner.capacity(), max(counts, default=0), context.shape[1], REGION_BYTES)
    counts = [count for count in counts if count <= most]
    if len(counts) < 2 or context.shape[1] <= m:
        return
    probes = [
        context.work(REGIONS, first_regions, context.gathered, count=count) for count in counts
    ]
    regions = dict(zip(counts, runner.persist_stage("regions", probes), strict=True))
    settings = {"n_neighbors": n_neighbors, "n_components": m}
    shares = runner.fetch(*(task(flat_share, work.value, **settings) for work in regions.values()))
    log.info(
        "shares of flat patches, by regions: %s",
        {count: round(share, 3) for count, share in zip(counts, shares, strict=True)},
    )
    for count in worth_trying(counts, shares):
        landmarks = _means(context, regions[count], count)
        [n_means] = runner.fetch(landmarks.value.plan.count)
        found = task(join_neighbors, *neighbor_tasks(landmarks.value.index, n_means, n_neighbors))
        build = partial(task, without_bridges, landmarks.value.points, found, n_components=m)
        work = context.store.get_or_compute(NEIGHBORS, (landmarks.key, settings), build)
        yield landmarks, runner.persist_stage("neighbors", [work])[0]


def _means(context: Context, regions: Work, count: int) -> Work:
    """Return the regions' means over all rows as landmarks, after a few passes of Lloyd's method."""
    for _ in range(LLOYD_PASSES):
        summing = summing_by_region(context.rows, context.prepared.value.projector, regions.value)
        sums = summing.stored(
            context.rows,
            context.store,
            SUMS,
            regions.key,
            result_bytes=8 * count * context.shape[1],
        )
        [landmarks] = context.runner.persist_stage(
            "regions", [context.work(MEANS, _landmarks, sums)]
        )
        regions = Work(landmarks.key, landmarks.value.index)
    return landmarks


def _landmarks(sums: RegionSums) -> Landmarks:
    return as_landmarks(sums.means())
