"""The still picture, which takes the map's place in print or where scripts cannot draw."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from dmelm.report.charts import Chart, dots_image, plane
from dmelm.report.colors import as_rgb, class_colors, scale_limits, scaled_rgb
from dmelm.report.interactive_map import FEW_CLASSES, class_name
from dmelm.stages.embedding.drawing import Drawing


def still_charts(drawing: Drawing, color: str | None) -> list[Chart]:
    """Return a chart for each pair of the drawing's axes. The last one has the colours' key."""
    axes = {f"coordinate {at + 1}": values for at, values in enumerate(drawing.coordinates.T)}
    if len(axes) == 1:
        axes["row"] = drawing.positions
    rgb, legend, scale = None, [], None
    if color is not None:
        values, sizes = drawing.columns[color], drawing.classes.get(color)
        if values.dtype.kind in "iuf" and (sizes is None or len(sizes) > FEW_CLASSES):
            low, high = scale_limits(values)
            rgb, scale = scaled_rgb(values, low, high), (color, f"{low:.3g}", f"{high:.3g}")
        elif sizes is not None:
            colors = class_colors(len(sizes))
            rgb = as_rgb(colors)[sizes.index.get_indexer(values)]
            legend = list(zip(map(class_name, sizes.index), colors, strict=True))
    charts = []
    for titles in combinations(axes, 2):
        points = np.column_stack([axes[title] for title in titles])
        chart = plane(points, titles)
        charts.append(replace(chart, image=dots_image(chart, points, rgb)))
    return [*charts[:-1], replace(charts[-1], legend=legend, scale=scale)]
