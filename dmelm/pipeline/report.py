"""`report.html`: one self-contained page that shows whether to believe a run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.layouts import MAX_ISOMETRIC_DISTORTION
from dmelm.kernels.embedding.manifold import Manifold
from dmelm.pipeline.pictures import MAX_POINTS, embedding_picture


def embedding_report(
    summary: Mapping[str, Any], manifold: Manifold, drawn: Array, colors: Mapping[str, Array]
) -> str:
    """The page for an `embed` run. `drawn` holds the coordinates of the rows in its picture."""
    return _render(
        "embedding.html",
        summary,
        manifold=manifold,
        picture=embedding_picture(drawn, colors),
        n_drawn=len(drawn),
        is_density=len(drawn) > MAX_POINTS,
        max_distortion=MAX_ISOMETRIC_DISTORTION,
    )


def _render(template: str, summary: Mapping[str, Any], **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("dmelm.pipeline"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["commas"] = "{:,}".format
    title = Path(summary["input"]["path"]).name
    return environment.get_template(template).render(run=summary, title=title, **values)
