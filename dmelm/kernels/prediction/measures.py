"""Reported scores, including log loss and AUC, from errors that add up over blocks."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.moments import Moments
from dmelm.kernels.prediction.decisions import (
    DecisionCounts,
    by_class,
    by_threshold,
    count_decisions,
)
from dmelm.kernels.prediction.scoring import measure_errors, scores_of
from dmelm.kernels.prediction.targets import Classes, Labels, Values

# Keeps the log loss finite where a true label was given no chance.
LEAST_PROBABILITY = 1e-15
# AUC comes from histograms of the log odds, in which a bin's rows count as tied.
MAX_LOG_ODDS = 20.0
MOST_BINS, FEWEST_BINS, BIN_VALUES = 2**14, 2**8, 2**17
# A point of the calibration curve spans these log odds, or more: fewer rows would be mostly noise.
GROUP_LOG_ODDS, MIN_GROUP_ROWS = 0.5, 50

# A regressor's one matrix of values, or a classifier's probabilities for each output.
Answers = Sequence[Array]


@dataclass(frozen=True)
class Errors:
    """The moments of errors and, for classes, the summed log loss and each output's counts.

    A histogram has the axes class, whether the row is of that class, and bin.
    """

    moments: Moments
    loss: float = 0.0
    histograms: tuple[Array, ...] = ()
    decisions: tuple[DecisionCounts, ...] = ()

    def __add__(self, other: "Errors") -> "Errors":
        histograms = tuple(map(np.add, self.histograms, other.histograms))
        decisions = tuple(map(DecisionCounts.__add__, self.decisions, other.decisions))
        return Errors(self.moments + other.moments, self.loss + other.loss, histograms, decisions)


def predictions_of(answers: Answers, targets: Values | Labels) -> Array:
    """Return the values or the likeliest labels, a column for each output."""
    if isinstance(targets, Values):
        return answers[0]
    return np.reshape(targets.decode(np.hstack(answers)), (len(answers[0]), len(answers)))


def errors_of(truth: Array, answers: Answers, weights: Array, targets: Values | Labels) -> Errors:
    """Return the errors of these rows' `answers`, which add to those of other rows."""
    predicted = predictions_of(answers, targets)
    if isinstance(targets, Values):
        # In units of the spread, squares neither overflow nor vanish.
        truth, predicted = truth / targets.spreads, predicted / targets.spreads
        return Errors(measure_errors(truth, predicted, weights, has_labels=False))
    moments = measure_errors(truth, predicted, weights, has_labels=True)
    loss, histograms, decisions = 0.0, [], []
    for labels, classes, probabilities in zip(truth.T, targets.outputs, answers, strict=True):
        is_of_class = places_of_labels(labels, classes)[:, None] == np.arange(len(classes.labels))
        chances = np.maximum((probabilities * is_of_class).sum(axis=1), LEAST_PROBABILITY)
        loss -= weights @ np.log(chances) / len(answers)
        histograms.append(_histograms(probabilities, is_of_class, weights))
        decisions.append(count_decisions(probabilities, is_of_class, weights))
    return Errors(moments, float(loss), tuple(histograms), tuple(decisions))


def places_of_labels(labels: Array, classes: Classes) -> Array:
    """Return each label's place among the classes, or -1 for one that the model never met."""
    from pandas import factorize

    places = {label: place for place, label in enumerate(classes.array.tolist())}
    codes, distinct = factorize(labels.astype(object))
    return np.asarray(np.array([places.get(label, -1) for label in distinct] + [-1])[codes])


def scores_from(errors: Errors, targets: Values | Labels) -> dict[str, float]:
    """Return the scores, less any that these rows cannot give, such as R² for a constant."""
    if isinstance(targets, Values):
        scores = scores_of(errors.moments, has_labels=False, units=targets.spreads)
        if np.split(errors.moments.cross.diagonal(), 3)[2].max() <= 1e-24 * errors.moments.weight:
            del scores["r2"]
    else:
        scores = scores_of(errors.moments, has_labels=True)
        scores["log_loss"] = errors.loss / errors.moments.weight
        if areas := [area for output in errors.histograms for area in _areas(output)]:
            scores["auc"] = float(np.mean(areas))
    return {name: value for name, value in scores.items() if np.isfinite(value)}


def decisions_from(errors: Errors, targets: Values | Labels) -> dict[str, list[dict[str, Any]]]:
    """Return a classifier's tables `by_class`, `thresholds` and `calibration`, as JSON values.

    With several outputs, each row has the number of its `output`.
    """
    if isinstance(targets, Values):
        return {}
    tables: dict[str, list[dict[str, Any]]] = {"by_class": [], "thresholds": [], "calibration": []}
    for output, classes in enumerate(targets.outputs):
        counts = errors.decisions[output]
        found = (
            by_class(counts, classes),
            by_threshold(counts, classes),
            _calibration(errors.histograms[output], counts),
        )
        number = {"output": output} if targets.n_outputs > 1 else {}
        for table, rows in zip(tables.values(), found, strict=True):
            table += [number | row for row in rows]
    return {name: table for name, table in tables.items() if table}


def _calibration(histograms: Array, counts: DecisionCounts) -> list[dict[str, Any]]:
    """Return groups of similar probabilities, with their mean and how often they came true.

    Of two classes they are the second's, and of more they are those of all classes.
    """
    negatives, positives = histograms[1] if len(histograms) == 2 else histograms.sum(axis=0)
    log_odds = ((np.arange(len(positives)) + 0.5) / len(positives) - 0.5) * 2 * MAX_LOG_ODDS
    weights = negatives + positives
    places = ((log_odds + MAX_LOG_ODDS) / GROUP_LOG_ODDS).astype(np.intp)
    columns = (weights, weights / (1 + np.exp(-log_odds)), positives)
    sums = np.column_stack([np.bincount(places, column) for column in columns])
    row_weight = counts.weight / max(counts.n_rows.sum(), 1)
    groups, pending = [], np.zeros(3)
    for narrow in sums[sums[:, 0] > 0]:
        pending = pending + narrow
        if pending[0] >= MIN_GROUP_ROWS * row_weight:
            groups.append(pending)
            pending = np.zeros(3)
    if groups:
        groups[-1] = groups[-1] + pending
    return [
        {"stated": stated / weight, "observed": true / weight, "n_rows": round(weight / row_weight)}
        for weight, stated, true in np.array(groups).tolist()
    ]


def _histograms(probabilities: Array, is_of_class: Array, weights: Array) -> Array:
    n_classes = probabilities.shape[1]
    n_bins = int(np.clip(BIN_VALUES // n_classes, FEWEST_BINS, MOST_BINS))
    bounded = np.clip(probabilities, LEAST_PROBABILITY, 1 - LEAST_PROBABILITY)
    shares = np.log(bounded / (1 - bounded)) / (2 * MAX_LOG_ODDS) + 0.5
    bins = np.clip(np.nan_to_num(shares) * n_bins, 0, n_bins - 1).astype(np.intp)
    places = (2 * np.arange(n_classes) + is_of_class) * n_bins + bins
    counts = np.bincount(places.ravel(), weights.repeat(n_classes), 2 * n_classes * n_bins)
    return counts.reshape(n_classes, 2, n_bins)


def _areas(histograms: Array) -> list[float]:
    """Return the AUC against the rest of each class that has rows on both sides."""
    return [
        float(
            positives @ (np.cumsum(negatives) - negatives / 2) / (positives.sum() * negatives.sum())
        )
        for negatives, positives in histograms
        if positives.any() and negatives.any()
    ]
