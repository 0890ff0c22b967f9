"""Deciding on a class: precision and recall by class, and a threshold on one's probability."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.targets import Classes

# Finer at the low end, where the thresholds of a rare class lie.
THRESHOLDS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.95)


@dataclass(frozen=True)
class DecisionCounts:
    """One output's decisions. All but `n_rows` are sums of weights. Those of blocks add up.

    Attributes
    ----------
    n_rows, actual, predicted, correct : (n_classes,)
        The rows of each class; their weight; that of the rows for which it is the likeliest; and
        that of the rows for which both hold.
    flagged, caught : (n_classes, n_thresholds), or no rows unless there are two classes
        The rows whose probability of the class reaches each threshold, and those that are of it.
    """

    weight: float
    n_rows: Array
    actual: Array
    predicted: Array
    correct: Array
    flagged: Array
    caught: Array

    def __add__(self, other: "DecisionCounts") -> "DecisionCounts":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return DecisionCounts(*(first + second for first, second in pairs))


def count_decisions(probabilities: Array, is_of_class: Array, weights: Array) -> DecisionCounts:
    """Return the counts for (n_rows, n_classes) probabilities and true classes."""
    n_classes = probabilities.shape[1]
    is_likeliest = probabilities.argmax(axis=1)[:, None] == np.arange(n_classes)
    flagged, caught = np.zeros((2, 2 if n_classes == 2 else 0, len(THRESHOLDS)))
    for place in range(len(flagged)):
        reaches = probabilities[:, [place]] >= THRESHOLDS
        flagged[place], caught[place] = weights @ reaches, weights * is_of_class[:, place] @ reaches
    return DecisionCounts(
        float(weights.sum()),
        is_of_class[weights > 0].sum(axis=0),
        weights @ is_of_class,
        weights @ is_likeliest,
        weights @ (is_likeliest & is_of_class),
        flagged,
        caught,
    )


def class_names(classes: Classes) -> list[str]:
    """Return the classes as text."""
    return [as_class_name(label) for label in classes.array]


def as_class_name(label: Any) -> str:
    return label.decode(errors="replace") if isinstance(label, bytes) else str(label)


def by_class(counts: DecisionCounts, classes: Classes) -> list[dict[str, Any]]:
    """Return each class's figures as JSON values. One that no row can give is None."""
    return [
        {"class": name, "n_rows": int(counts.n_rows[place])}
        | _figures(
            counts.correct[place], counts.predicted[place], counts.actual[place], counts.weight
        )
        for place, name in enumerate(class_names(classes))
    ]


def by_threshold(counts: DecisionCounts, classes: Classes) -> list[dict[str, Any]]:
    """Return the figures of each of two classes, if it is predicted from each threshold up."""
    per_class = zip(
        class_names(classes), counts.actual, counts.flagged, counts.caught, strict=False
    )
    return [
        {"class": name, "threshold": threshold}
        | _figures(correct, predicted, actual, counts.weight)
        for name, actual, flagged, caught in per_class
        for threshold, predicted, correct in zip(THRESHOLDS, flagged, caught, strict=True)
    ]


def _figures(correct: float, predicted: float, actual: float, weight: float) -> dict[str, Any]:
    return {
        "predicted_share": _ratio(predicted, weight),
        "precision": _ratio(correct, predicted),
        "recall": _ratio(correct, actual),
        "f1": _ratio(2 * correct, predicted + actual),
    }


def _ratio(part: float, whole: float) -> float | None:
    return float(part / whole) if whole > 0 else None


@dataclass(frozen=True)
class Threshold:
    """Predict the class at `place` from this `probability` up, and else the likeliest other."""

    place: int
    probability: float

    def scores(self, probabilities: Array) -> Array:
        """Return scores whose greatest in each row is the class that is decided on."""
        scores = np.array(probabilities)
        scores[:, self.place] = np.where(scores[:, self.place] >= self.probability, 2, -1)
        return scores
