"""A predictor's out-of-sample results as pictures."""

from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from dmelm.kernels.arrays import Array
from dmelm.kernels.ridge import Solution
from dmelm.report.figures import ACCENT, INK, WIDTH_INCHES, inlined, short_label
from dmelm.stages.prediction.validation import Validation

MAX_OUTPUTS = 3
MAX_CLASSES = 30


@inlined
def held_out_picture(held_out: Validation, names: Sequence[str], has_labels: bool) -> Figure:
    """Draw, for the first outputs, predicted against true values or a confusion matrix.

    A single output's probabilities get a panel beside it.
    """
    shown = names[:MAX_OUTPUTS]
    n_panels = len(shown) + (len(shown) == 1 and len(held_out.reliability) > 1)
    side = min(WIDTH_INCHES / n_panels, 5.5)
    figure = Figure((side * n_panels, side), layout="constrained")
    panels = figure.subplots(1, n_panels, squeeze=False)[0]
    for output, (name, axes) in enumerate(zip(shown, panels, strict=False)):
        draw = _draw_confusion if has_labels else _draw_values
        draw(axes, held_out.truth[:, output], held_out.predicted[:, output])
        axes.set(title=short_label(name), xlabel="true", ylabel="predicted")
    for axes in panels[len(shown) :]:
        axes.axline((0, 0), slope=1, color=ACCENT, linewidth=1)
        axes.plot(*held_out.reliability.T, "o-", c=INK)
        axes.set(title="probabilities", xlabel="stated", ylabel="how often it came true")
    return figure


def _draw_values(axes: Axes, truth: Array, predicted: Array) -> None:
    axes.axline((truth[0], truth[0]), slope=1, color=ACCENT, linewidth=1)
    axes.scatter(truth, predicted, s=np.clip(8000 / len(truth), 3, 20), c=INK, alpha=0.4, lw=0)


def _draw_confusion(axes: Axes, truth: Array, predicted: Array) -> None:
    labels, codes = np.unique(np.r_[truth, predicted], return_inverse=True)
    counts = np.zeros((len(labels), len(labels)), int)
    np.add.at(counts, (codes[len(truth) :], codes[: len(truth)]), 1)
    commonest = np.sort(np.argsort(-counts.sum(axis=0), kind="stable")[:MAX_CLASSES])
    counts, names = counts[np.ix_(commonest, commonest)], list(map(short_label, labels[commonest]))
    shades = np.sqrt(counts / np.maximum(counts.sum(axis=0), 1))
    axes.imshow(shades, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(len(names)), names, rotation=90 * (max(map(len, names)) > 3))
    axes.set_yticks(range(len(names)), names)
    for row, column in np.argwhere(counts):
        color, size = "white" if shades[row, column] > 0.6 else "black", min(140 / len(names), 10)
        axes.text(
            column, row, str(counts[row, column]), ha="center", va="center", c=color, size=size
        )


@inlined
def ridge_path_picture(solutions: Sequence[Solution]) -> Figure:
    figure = Figure((WIDTH_INCHES * 0.6, 2.6), layout="constrained")
    axes = figure.subplots()
    for solution in solutions:
        usable = np.isfinite(solution.errors)
        axes.plot(np.log10(solution.alphas[usable]), np.sqrt(solution.errors[usable]), c=INK, lw=1)
        chosen = usable & (solution.alphas == solution.alpha)
        axes.plot(
            np.log10(solution.alphas[chosen]), np.sqrt(solution.errors[chosen]), "o", c=ACCENT
        )
    axes.set(xlabel="log10 of the ridge", ylabel="held-out RMS error")
    axes.set_ylim(0, min(1.1 * axes.get_ylim()[1], 1.5))
    return figure
