"""`report.html`: one self-contained page that shows whether to believe a run."""

from collections.abc import Mapping, Sequence
from functools import cache
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from dmelm.errors import printable
from dmelm.kernels.arrays import Array
from dmelm.kernels.embedding.choice import MAX_ISOMETRIC_DISTORTION
from dmelm.kernels.ridge import Solution
from dmelm.report import evidence_pictures as evidence
from dmelm.report import prediction_pictures as predictions
from dmelm.report.colors import scale_colors
from dmelm.report.embedding_picture import still_charts
from dmelm.report.interactive_map import map_values
from dmelm.report.sharing import shareable
from dmelm.stages.embedding.drawing import Drawing
from dmelm.stages.embedding.record import Search
from dmelm.stages.prediction.validation import Validation

# A predictor's outputs that get a picture.
MAX_OUTPUTS = 3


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
    placed = (sample["coordinates"], ["coordinate 1", "coordinate 2"])
    return _render(
        "embedding.html",
        run=shareable(summary),
        search=search,
        evidence=[
            evidence.dimension_chart(search.dimension),
            evidence.trust_chart(sample["trust"]),
        ],
        distortion=evidence.distortion_chart(*placed, sample["distortions"]),
        thumbnails=image_shape and evidence.thumbnail_chart(*placed, sample["rows"], image_shape),
        max_distortion=MAX_ISOMETRIC_DISTORTION,
        **_map_values(drawing, next(iter(colors), None)),
    )


def map_page(drawing: Drawing, color: str | None) -> str:
    """Return a page with only the map."""
    return _render("notebook.html", **_map_values(drawing, color))


def _map_values(drawing: Drawing, color: str | None) -> dict[str, Any]:
    return map_values(drawing, color) | {"still": still_charts(drawing, color)}


def prediction_report(
    summary: Mapping[str, Any],
    names: Sequence[str],
    held_out: Validation,
    solutions: Sequence[Solution],
    has_fold: bool,
) -> str:
    """Return the page for a `fit` run. `names` are those of the outputs."""
    outputs = list(zip(names[:MAX_OUTPUTS], held_out.truth.T, held_out.predicted.T, strict=False))
    charts, confusions = [], []
    if summary["task"] == "classification":
        confusions = [predictions.confusion(*output) for output in outputs]
    else:
        charts = [predictions.values_chart(*output) for output in outputs]
    if len(outputs) == 1 and len(held_out.reliability) > 1:
        charts.append(predictions.reliability_chart(held_out.reliability))
    return _render(
        "prediction.html",
        run=shareable(summary),
        names=names,
        n_drawn=len(held_out.truth),
        has_fold=has_fold,
        charts=charts,
        confusions=confusions,
        ridge_path=predictions.ridge_path_chart(solutions) if len(solutions[0].alphas) else None,
    )


def _render(template: str, **values: Any) -> str:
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
    environment.filters |= {"commas": "{:,}".format, "brief": _brief}
    environment.globals["scale_colors"] = scale_colors()
    return environment


def _readable(value: Any) -> Any:
    """Return text with its control characters spelt out, and finished markup as it is."""
    is_text = isinstance(value, str) and not hasattr(value, "__html__")
    return printable(value) if is_text else value


def _brief(value: Any) -> str:
    return f"{value:.3g}" if isinstance(value, float) else str(value)
