"""Landmarks that are the means of regions over every row, fine enough to resolve a long sheet."""

import logging
from dataclasses import replace
from functools import partial

from dmelm.engine.regions import neighbor_tasks, summing_by_region
from dmelm.engine.running import task
from dmelm.kernels.embedding.landmarks import Landmarks
from dmelm.kernels.embedding.refinement import (
    first_regions,
    flat_share,
    region_landmarks,
    without_bridges,
    worth_trying,
)
from dmelm.kernels.neighbors import join_neighbors
from dmelm.kernels.regions import RegionIndex, RegionSums
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.landmarks.base import GRAPH, LandmarkSet, finished_sets
from dmelm.stages.embedding.landmarks.rows import gather_rows
from dmelm.storage.work import Stage, Work

log = logging.getLogger(__name__)
REGIONS = Stage("regions", RegionIndex)
SUMS = Stage("sums", RegionSums)
MEANS = Stage("means", Landmarks)
# After one, the width of a long roll can still come out bent.
LLOYD_PASSES = 2


def region_means(context: Context, count: int) -> LandmarkSet | None:
    """Return `count` means with their graph, or None if so many would not resolve the sheet."""
    promising, settings = context.once(_promising_regions)
    if count not in promising:
        return None
    landmarks = _means(context, promising[count], count)
    means = landmarks.work.value
    searches = neighbor_tasks(means.index, landmarks.count, settings["n_neighbors"])
    found = task(join_neighbors, *searches)
    build = partial(task, without_bridges, means.points, found, settings["n_components"])
    graph = context.store.get_or_compute(GRAPH, (landmarks.work.key, settings), build)
    return replace(landmarks, graph=context.finish("neighbors", graph))


def _promising_regions(context: Context) -> tuple[dict[int, Work], dict[str, int]]:
    """Return rough regions of each planned count whose patches are flat, and the patches' sizes.

    The gathered rows stand for all rows here, so that each count needs no pass of its own.
    """
    plan, runner = context.plan, context.runner
    trials = [trial for trial in plan.trials if trial.landmarks.seeding == "regions"]
    counts = [trial.landmarks.count for trial in trials]
    gathered = context.once(gather_rows, plan.gathered_rows)
    probes = [context.work(REGIONS, first_regions, gathered, count=count) for count in counts]
    regions = dict(zip(counts, runner.persist_stage("regions", probes), strict=True))
    settings = {"n_neighbors": trials[0].n_neighbors, "n_components": plan.n_components}
    shares = runner.fetch(*(task(flat_share, work.value, **settings) for work in regions.values()))
    log.info(
        "shares of flat patches, by regions: %s",
        {count: round(share, 3) for count, share in zip(counts, shares, strict=True)},
    )
    return {count: regions[count] for count in worth_trying(counts, shares)}, settings


def _means(context: Context, regions: Work, count: int) -> LandmarkSet:
    """Return the regions' means over all rows, after a few passes of Lloyd's method."""
    rows, projector = context.rows_to_project()
    result_bytes = 8 * count * context.shape[1]
    for _ in range(LLOYD_PASSES):
        summing = summing_by_region(rows, projector, regions.value)
        sums = summing.stored(rows, context.store, SUMS, regions.key, result_bytes=result_bytes)
        [means] = finished_sets(
            context, context.work(MEANS, region_landmarks, sums), title="regions"
        )
        regions = Work(means.work.key, means.work.value.index)
    return means
