"""`report.html`: one self-contained page that shows whether to believe a run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.candidates import MAX_ISOMETRIC_DISTORTION
from dmelm.kernels.ridge import Solution
from dmelm.model.embedding import Manifold
from dmelm.report.embedding_picture import MAX_POINTS, embedding_picture
from dmelm.report.evidence_pictures import distortion_picture, evidence_picture, thumbnail_picture
from dmelm.report.prediction_pictures import held_out_picture, ridge_path_picture
from dmelm.stages.prediction.validation import Validation


def embedding_report(
    summary: Mapping[str, Any],
    manifold: Manifold,
    caption: str,
    drawn: Array,
    colors: Mapping[str, Array],
    sample: Mapping[str, Array],
    image_shape: tuple[int, ...] | None,
) -> str:
    """Return the page for an `embed` run. `drawn` holds the coordinates in its main picture.

    `sample` holds some "rows", with their "coordinates", "distortions" and "trust".
    """
    coordinates = sample["coordinates"]
    return _render(
        "embedding.html",
        summary,
        manifold=manifold,
        caption=caption,
        picture=embedding_picture(drawn, colors),
        evidence=evidence_picture(sample["trust"], manifold.search.dimension),
        distortion_map=distortion_picture(coordinates, sample["distortions"]),
        thumbnails=image_shape and thumbnail_picture(coordinates, sample["rows"], image_shape),
        n_drawn=len(drawn),
        is_density=len(drawn) > MAX_POINTS,
        max_distortion=MAX_ISOMETRIC_DISTORTION,
    )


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
    environment = Environment(
        loader=PackageLoader("dmelm.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["commas"] = "{:,}".format
    environment.filters["brief"] = _brief
    title = Path(summary["input"]["path"]).name
    return environment.get_template(template).render(run=summary, title=title, **values)
