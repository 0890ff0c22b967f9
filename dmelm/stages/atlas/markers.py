"""The markers of a run's clusters: one reduction over all rows, and the text of markers.csv."""

import csv
import io
import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import dask.array as da
import numpy as np

from dmelm.engine.passes import Pass
from dmelm.engine.rows import Rows
from dmelm.engine.running import task
from dmelm.kernels.arrays import Array
from dmelm.kernels.atlas.markers import ClusterMoments, Markers, cluster_moments, rank_markers
from dmelm.stages.atlas.memory import marker_bytes
from dmelm.storage.exports import FORMULA
from dmelm.storage.work import Stage, WorkStore

MOMENTS = Stage("markers", 1, ClusterMoments)
# The columns of markers.csv that are numbers, and the arrays of `Markers` that they come from.
STATISTICS = {
    "score": "scores",
    "mean": "means",
    "other_mean": "other_means",
    "spread": "spreads",
    "other_spread": "other_spreads",
    "nonzero_share": "shares",
    "other_nonzero_share": "other_shares",
}


def cluster_markers(
    rows: Rows,
    clusters: da.Array,
    n_clusters: int,
    store: WorkStore,
    key: str,
    both_ways: bool = False,
) -> Markers:
    """Return the markers of the rows' `clusters`, for which `key` stands in the store.

    A row whose cluster is -1 or masked is left out, and a masked or NaN value is a gap.
    """
    summing = Pass(partial(_moments, n_clusters=n_clusters), rows.array, clusters)
    size = marker_bytes(n_clusters, rows.n_columns)
    moments = summing.stored(rows, store, MOMENTS, (key, n_clusters), result_bytes=size)
    markers: Markers = rows.runner.fetch(task(rank_markers, moments.value, both_ways=both_ways))[0]
    store.drop_checkpoints()
    return markers


def markers_csv(markers: Markers, names: Sequence[str]) -> str:
    """Return the table, with a line for each marker of each cluster. `names` are the columns'."""
    text = io.StringIO()
    # With both characters as the line's end, a name that holds either is quoted.
    writer = csv.writer(text, lineterminator="\r\n")
    writer.writerow(["cluster", "rank", "column", *STATISTICS, "cluster_rows"])
    statistics = np.stack([getattr(markers, field) for field in STATISTICS.values()], axis=-1)
    for cluster in np.flatnonzero(markers.sizes):
        for rank, column in enumerate(markers.columns[cluster]):
            numbers = map(_as_cell, statistics[cluster, rank])
            name = _as_text(str(names[column]))
            writer.writerow([cluster, rank + 1, name, *numbers, markers.sizes[cluster]])
    return text.getvalue()


def _moments(_start: int, block: Any, clusters: Array, n_clusters: int) -> ClusterMoments:
    if np.ma.isMaskedArray(block):
        block = block.astype(np.float64).filled(np.nan)
    return cluster_moments(block, np.ma.filled(clusters, -1), n_clusters)


def _as_cell(number: float) -> str:
    return "" if math.isnan(number) else f"{number:.10g}"


def _as_text(name: str) -> str:
    """Return the name, after an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{name}" if re.search(FORMULA, name) else name
