"""The text of markers.csv."""

import csv
import io
import math
import re
from collections.abc import Sequence

import numpy as np

from dmelm.kernels.atlas.markers import Markers
from dmelm.storage.exports import FORMULA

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


def _as_cell(number: float) -> str:
    return "" if math.isnan(number) else f"{number:.10g}"


def _as_text(name: str) -> str:
    """Return the name, after an apostrophe if a spreadsheet would run it as a formula."""
    return f"'{name}" if re.search(FORMULA, name) else name
