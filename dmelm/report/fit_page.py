"""The report of a `fit` run: a page that is understood without the manual."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from dmelm.kernels.ridge import Solution
from dmelm.model.preprocessing import Rules
from dmelm.model.tables import TableModel
from dmelm.report import prediction_pictures as pictures
from dmelm.report.charts import Chart
from dmelm.report.model_words import additive_effects, members_of, model_sentence
from dmelm.report.pages import render
from dmelm.report.score_words import measures_of, situations, verdicts
from dmelm.report.sharing import shareable
from dmelm.stages.prediction.validation import AnyFit, Validation, model_of
from dmelm.stages.tables.fit import TableFit

# The outputs that get pictures.
MAX_OUTPUTS = 3

Row = Mapping[str, Any]


@dataclass(frozen=True)
class ClassResults:
    """One output's rows of `run.json`'s tables, and its pictures. `thresholds` are by class."""

    name: str
    by_class: Sequence[Row]
    thresholds: Mapping[str, Sequence[Row]]
    calibration: Chart | None
    confusion: pictures.Confusion


def prediction_report(
    summary: Mapping[str, Any],
    names: Sequence[str],
    held_out: Validation,
    fit: AnyFit,
    rules: Rules | None,
) -> str:
    """Return the page. `names` are those of the outputs. Every figure is taken from `summary`."""
    run, model = shareable(summary), model_of(fit)
    outputs = list(zip(names[:MAX_OUTPUTS], held_out.truth.T, held_out.predicted.T, strict=False))
    classes, value_charts = [], []
    if run["task"] == "classification":
        confusions = (pictures.confusion(*output) for output in outputs)
        classes = [_class_results(run, *pair) for pair in enumerate(confusions)]
    else:
        value_charts = [pictures.values_chart(*output) for output in outputs]
    effects, meaning = None, ""
    # After a wide layer, the additive layer sees that layer's scores and not the columns.
    if isinstance(model, TableModel) and not run.get("has_wide_layer"):
        effects, meaning = additive_effects(model, rules, names[0])
    solutions: Sequence[Solution] = () if isinstance(fit, TableFit) else fit.solutions
    has_path = any(len(solution.alphas) for solution in solutions)
    scored = situations(run, fit.sample.has_fold)
    return render(
        "prediction.html",
        run=run,
        names=names,
        model_words=model_sentence(run),
        verdicts=verdicts(run, scored),
        situations=scored,
        measures=measures_of(run["scores"]),
        n_drawn=len(held_out.truth),
        value_charts=value_charts,
        classes=classes,
        members=members_of(run),
        effects=effects,
        meaning_of_effects=meaning,
        ridge_path=pictures.ridge_path_chart(solutions) if has_path else None,
    )


def _class_results(run: Row, output: int, confusion: pictures.Confusion) -> ClassResults:
    by_class, thresholds, calibration = (
        [row for row in run.get(key, ()) if row.get("output", 0) == output]
        for key in ("by_class", "thresholds", "calibration")
    )
    tables = {}
    if thresholds:
        # A threshold is mostly set for the rarer class.
        name = min(reversed(by_class), key=lambda row: row["n_rows"])["class"]
        tables[name] = [row for row in thresholds if row["class"] == name]
    chart = pictures.calibration_chart(calibration) if len(calibration) > 1 else None
    return ClassResults(confusion.name, by_class, tables, chart, confusion)
