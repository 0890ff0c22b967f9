"""`report.html`: one self-contained page that shows whether to believe a run."""

import shlex
from collections.abc import Mapping
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dmelm.errors import printable
from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.choice import MAX_ISOMETRIC_DISTORTION
from dmelm.kernels.wording import percent, readable_number
from dmelm.report import evidence_pictures as evidence
from dmelm.report.colors import scale_colors
from dmelm.report.embedding_picture import batch_charts, still_charts
from dmelm.report.interactive_map import MapContent, map_data, plotly_source
from dmelm.report.sharing import shareable
from dmelm.stages.atlas.comparison import MIXING_NEIGHBORS, BatchComparison
from dmelm.stages.embedding.record import Search
from dmelm.stages.embedding.row_diagnostics import RowDiagnostics


def embedding_report(
    summary: Mapping[str, Any],
    search: Search,
    content: MapContent,
    sampled: RowDiagnostics,
    batches: BatchComparison | None,
    images: Array | None,
) -> str:
    """Return the page for an `embed` run. `images` are the `sampled` rows, if they are images."""
    axes = content.drawing.axes
    placed = (axes(sampled.coordinates), axes.titles)
    return render(
        "embedding.html",
        run=shareable(summary),
        search=search,
        batches=None if batches is None else batch_charts(batches),
        mixing_neighbors=MIXING_NEIGHBORS,
        thumbnails=None if images is None else evidence.thumbnail_chart(*placed, images),
        distortion=evidence.distortion_chart(*placed, sampled.distortions),
        max_distortion=MAX_ISOMETRIC_DISTORTION,
        evidence=[evidence.dimension_chart(search.dimension), evidence.trust_chart(sampled.trust)],
        **_map_values(content),
    )


def map_page(content: MapContent) -> str:
    """Return a page with only the map."""
    return render("notebook.html", **_map_values(content))


def _map_values(content: MapContent) -> dict[str, Any]:
    return {
        "map": content,
        "map_data": map_data(content),
        "still": still_charts(content),
        "plotly": plotly_source(),
    }


def render(template: str, **values: Any) -> str:
    """Return a template filled in. All text in `values` is escaped."""
    return _environment().get_template(template).render(values)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("dmelm.report"),
        autoescape=True,
        finalize=_readable,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "commas": "{:,}".format,
        "brief": _brief,
        "percent": percent,
        "tenths": "{:.1%}".format,
        "quoted": shlex.quote,
    }
    environment.globals["scale_colors"] = scale_colors()
    return environment


def _readable(value: Any) -> Any:
    """Return text with its control characters spelt out, and finished markup as it is."""
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return printable(value) if is_text else value


def _brief(value: Any) -> str:
    return readable_number(value, 3) if isinstance(value, float) else str(value)
