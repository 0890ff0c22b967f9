"""`report.html`: one self-contained page that shows whether to believe a run."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.close_up import CloseUp
from dmelm.kernels.embedding.layouts import MAX_ISOMETRIC_DISTORTION
from dmelm.kernels.embedding.manifold import Manifold
from dmelm.kernels.prediction.validation import Validation
from dmelm.pipeline.embedding_picture import MAX_POINTS, embedding_picture
from dmelm.pipeline.evidence_pictures import distortion_picture, evidence_picture, thumbnail_picture
from dmelm.pipeline.prediction_pictures import held_out_picture, ridge_path_picture
from dmelm.stages.predictor import Fit


def embedding_report(
    summary: Mapping[str, Any],
    manifold: Manifold,
    drawn: Array,
    colors: Mapping[str, Array],
    close_up: CloseUp,
    image_shape: tuple[int, ...] | None,
) -> str:
    """The page for an `embed` run. `drawn` holds the coordinates of the rows in its picture."""
    return _render(
        "embedding.html",
        summary,
        manifold=manifold,
        picture=embedding_picture(drawn, colors),
        evidence=evidence_picture(close_up, manifold.search.dimension),
        distortion_map=distortion_picture(close_up),
        thumbnails=image_shape and thumbnail_picture(close_up, image_shape),
        n_drawn=len(drawn),
        is_density=len(drawn) > MAX_POINTS,
        max_distortion=MAX_ISOMETRIC_DISTORTION,
    )


def prediction_report(
    summary: Mapping[str, Any], fit: Fit, held_out: Validation, names: Sequence[str]
) -> str:
    """The page for a `fit` run. `names` are those of the outputs."""
    return _render(
        "prediction.html",
        summary,
        names=names,
        n_judged=len(held_out.truth),
        has_fold=fit.sample.has_fold,
        picture=held_out_picture(held_out, names, has_labels=bool(fit.predictor.links)),
        ridge_path=ridge_path_picture(fit.solutions) if len(fit.solutions[0].alphas) else None,
    )


def _brief(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)


def _render(template: str, summary: Mapping[str, Any], **values: Any) -> str:
    environment = Environment(
        loader=PackageLoader("dmelm.pipeline"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["commas"] = "{:,}".format
    environment.filters["brief"] = _brief
    title = Path(summary["input"]["path"]).name
    return environment.get_template(template).render(run=summary, title=title, **values)
