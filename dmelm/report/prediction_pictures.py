"""A predictor's results on held-out rows, as charts and tables."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.decisions import as_class_name
from dmelm.kernels.ridge import Solution
from dmelm.report.charts import Chart, ChartAxis, ChartLine, dots_image
from dmelm.report.colors import ACCENT

# A larger table cannot be read.
MAX_CLASSES = 60


@dataclass(frozen=True)
class Confusion:
    """Rows by true class (down) and predicted class (across), for the commonest of `n_classes`."""

    name: str
    labels: list[str]
    counts: list[list[int]]
    n_classes: int


def confusion(name: str, truth: Array, predicted: Array) -> Confusion:
    labels, codes = np.unique(np.r_[truth, predicted], return_inverse=True)
    counts = np.zeros((len(labels), len(labels)), int)
    np.add.at(counts, (codes[: len(truth)], codes[len(truth) :]), 1)
    shown = np.sort(np.argsort(-counts.sum(axis=1), kind="stable")[:MAX_CLASSES])
    table = counts[np.ix_(shown, shown)].tolist()
    return Confusion(name, list(map(as_class_name, labels[shown])), table, len(labels))


def values_chart(name: str, truth: Array, predicted: Array) -> Chart:
    """Return predicted against true values."""
    axis = ChartAxis.around("true", np.r_[truth, predicted])
    chart = Chart(axis, replace(axis, title="predicted"), 1, name, lines=[_diagonal(axis)])
    return replace(chart, image=dots_image(chart, np.column_stack([truth, predicted])))


def calibration_chart(groups: Sequence[Mapping[str, float]]) -> Chart:
    """Return how often an outcome came true against its stated probability."""
    points = np.array([[group["stated"], group["observed"]] for group in groups])
    # A rare class's probabilities are all small, and would fill one corner of a whole square.
    axis = ChartAxis.around("stated probability", np.array([0, min(1.2 * points.max(), 1)]))
    lines = [_diagonal(axis), ChartLine(points, style="marked")]
    return Chart(axis, replace(axis, title="how often it came true"), 1, lines=lines)


def _diagonal(axis: ChartAxis) -> ChartLine:
    return ChartLine(np.array([[axis.low, axis.low], [axis.high, axis.high]]), ACCENT)


def ridge_path_chart(solutions: Sequence[Solution]) -> Chart:
    """Return each solution's held-out error at each ridge, with a dot at the chosen one."""
    lines = []
    for solution in solutions:
        points = np.column_stack([np.log10(solution.alphas), np.sqrt(solution.errors)])
        chosen = points[solution.alphas == solution.alpha]
        lines += [ChartLine(points), ChartLine(chosen, ACCENT, "marked")]
    x, y = np.concatenate([line.points for line in lines]).T
    # An error of 1 is that of a constant guess, so nothing far above it is of interest.
    most = min(1.1 * y[np.isfinite(y)].max(initial=1e-12), 1.5)
    errors = ChartAxis("held-out RMS error", 0, most)
    return Chart(ChartAxis.around("log10 of the ridge", x), errors, 0.4, lines=lines)
