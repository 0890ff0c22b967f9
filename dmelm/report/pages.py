"""`report.html`: one self-contained page that shows whether to believe a run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.choice import MAX_ISOMETRIC_DISTORTION
from dmelm.kernels.ridge import Solution
from dmelm.report.embedding_picture import MAX_POINTS, embedding_picture
from dmelm.report.evidence_pictures import distortion_picture, evidence_picture, thumbnail_picture
from dmelm.report.interactive_map import map_values
from dmelm.report.prediction_pictures import held_out_picture, ridge_path_picture
from dmelm.stages.embedding.drawing import Drawing
from dmelm.stages.embedding.record import Search
from dmelm.stages.prediction.validation import Validation


def embedding_report(
    summary: Mapping[str, Any],
    search: Search,
    drawing: Drawing,
    colors: Sequence[str],
    sample: Mapping[str, Array],
    image_shape: tuple[int, ...] | None,
) -> str:
    """Return the page for an `embed` run. `colors` name the columns that colour its picture.

    `sample` holds some "rows", with their "coordinates", "distortions" and "trust".
    """
    coordinates = sample["coordinates"]
    return _render(
        "embedding.html",
        summary,
        search=search,
        evidence=evidence_picture(sample["trust"], search.dimension),
        distortion_map=distortion_picture(coordinates, sample["distortions"]),
        thumbnails=image_shape and thumbnail_picture(coordinates, sample["rows"], image_shape),
        max_distortion=MAX_ISOMETRIC_DISTORTION,
        **_map_values(drawing, colors),
    )


def map_page(drawing: Drawing, color: str | None) -> str:
    """Return a page with only the map."""
    return _template("notebook.html").render(_map_values(drawing, [color] if color else []))


def _map_values(drawing: Drawing, colors: Sequence[str]) -> dict[str, Any]:
    is_density = len(drawing.positions) > MAX_POINTS
    still = {"picture": embedding_picture(drawing, colors), "is_density": is_density}
    return map_values(drawing, next(iter(colors), None)) | still


def prediction_report(
    summary: Mapping[str, Any],
    names: Sequence[str],
    held_out: Validation,
    solutions: Sequence[Solution],
    has_fold: bool,
) -> str:
    """Return the page for a `fit` run. `names` are those of the outputs."""
    return _render(
        "prediction.html",
        summary,
        names=names,
        n_drawn=len(held_out.truth),
        has_fold=has_fold,
        picture=held_out_picture(held_out, names, summary["task"] == "classification"),
        ridge_path=ridge_path_picture(solutions) if len(solutions[0].alphas) else None,
    )


def _brief(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _render(template: str, summary: Mapping[str, Any], **values: Any) -> str:
    title = Path(summary["input"]["path"]).name
    return _template(template).render(run=summary, title=title, **values)


def _template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("dmelm.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["commas"] = "{:,}".format
    environment.filters["brief"] = _brief
    return environment.get_template(name)
