"""The atlas of a fit: the training rows that the model keeps, and their clusters."""

from dataclasses import replace
from functools import partial

import dask.array as da
import numpy as np

from dmelm.engine.running import task
from dmelm.kernels.atlas.clusters import (
    RESOLUTIONS,
    Clusters,
    build_hierarchy,
    choose_levels,
    cluster_at,
    sheet_pieces,
)
from dmelm.kernels.embedding.candidates import Candidate
from dmelm.kernels.embedding.dimension import Dimension
from dmelm.kernels.embedding.landmarks import LandmarkPlan, Landmarks
from dmelm.kernels.embedding.preparation import Prepared
from dmelm.kernels.regions import build_index
from dmelm.model.atlas import Atlas
from dmelm.stages.atlas.picking import values_at
from dmelm.stages.embedding.context import Context
from dmelm.stages.embedding.landmarks.base import INDEXED, LandmarkSet, finished_sets, with_graph
from dmelm.stages.embedding.plan import MANY_GROUPS
from dmelm.storage.work import Stage, Work

CLUSTERS = Stage("clusters", Clusters)
# Where the landmarks are means, the model keeps at least this many of the sample's rows.
KEPT_ROWS = 10_000
# As many as t-SNE's graph has, but among few rows no more than a small cluster holds.
GRAPH_NEIGHBORS, ROWS_PER_NEIGHBOR = 30, 5
# Valleys in the density can be told from chance only in a few dimensions.
MAX_SHEET_DIMENSION = 4


def levels_of(context: Context, landmarks: LandmarkSet) -> Work:
    """Return the `Clusters` of landmarks that have a graph, as one task for each level."""
    assert landmarks.graph is not None
    seed = context.spec.seed
    hierarchy = task(build_hierarchy, landmarks.graph.value, seed=seed)
    levels = [task(cluster_at, hierarchy, resolution=value, seed=seed) for value in RESOLUTIONS]
    build = partial(task, choose_levels, hierarchy, *levels)
    return context.store.get_or_compute(CLUSTERS, (landmarks.graph.key, seed), build)


def is_sheet(context: Context, chosen: Candidate, dimension: Dimension, n_groups: int) -> bool:
    """Return whether the rows lie on a smooth shape, which clusters must not chop up."""
    if context.plan.is_clustered:
        return False
    # Many separate shapes that t-SNE shows best are clusters, whatever each is like.
    if n_groups >= MANY_GROUPS and not chosen.keeps_distances:
        return False
    return dimension.rule != "likelihood" or dimension.estimate <= MAX_SHEET_DIMENSION


def fit_atlas(
    context: Context,
    landmarks: LandmarkSet,
    clusters: Work | None,
    is_smooth: bool,
    positions: da.Array | None,
) -> Atlas:
    """Return the atlas of the chosen `landmarks`, whose `clusters` may be found already.

    Data that `is_smooth` has only its separate pieces as clusters. `positions` are the rows'
    places in the user's input, if some were left out.
    """
    spec, runner = context.spec, context.runner
    [are_rows] = runner.fetch(task(_are_indexed_rows, landmarks.work.value))
    if not are_rows:
        count = max(landmarks.count, min(KEPT_ROWS, spec.max_landmarks))
        work = context.work(INDEXED, _sample_rows, context.prepared, count=count)
        [landmarks] = finished_sets(context, work)
    if spec.clusters and clusters is None:
        # The layout's own graph may be too narrow to measure a density.
        n_neighbors = min(GRAPH_NEIGHBORS, landmarks.count // ROWS_PER_NEIGHBOR + 2)
        landmarks = with_graph(context, replace(landmarks, graph=None), n_neighbors)
        assert landmarks.graph is not None
        if is_smooth:
            clusters = context.work(CLUSTERS, sheet_pieces, landmarks.graph, seed=spec.seed)
        else:
            clusters = levels_of(context, landmarks)
        clusters = context.finish("clusters", clusters)
    places = Work(landmarks.work.key, landmarks.work.value.positions)
    if positions is not None:
        places = values_at(context.rows, positions, "positions", places, context.store)
    parts = (landmarks.work.value.index, places.value, clusters.value if clusters else None)
    atlas: Atlas = runner.fetch(task(Atlas, *parts))[0]
    found = atlas.clusters
    if spec.clusters == "auto" and found and found.counts[found.default_level] == 1:
        return replace(atlas, clusters=None)
    return atlas


def _are_indexed_rows(landmarks: Landmarks) -> bool:
    return landmarks.positions is not None and landmarks.index is not None


def _sample_rows(prepared: Prepared, count: int) -> Landmarks:
    points = prepared.projector.rounded(prepared.points[:count])
    return Landmarks(
        LandmarkPlan(len(points), "sample"),
        points,
        build_index(points),
        positions=np.asarray(prepared.positions[:count]),
        are_rows=True,
    )
