"""The simple models whose scores are stated beside a fitted model's: a constant, and ridge."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.calibration import Link
from dmelm.kernels.prediction.measures import Answers, places_of_labels
from dmelm.kernels.prediction.scaling import Scaling
from dmelm.kernels.prediction.stack import Stack
from dmelm.kernels.prediction.targets import Labels, Values
from dmelm.kernels.readout import Readout
from dmelm.kernels.ridge import ReadoutSpec, solve_examples, validation_part
from dmelm.stages.prediction.evidence import fit_links, without_drift


@dataclass(frozen=True)
class Constant:
    """The baseline that ignores the features: the mean target, or each class's share."""

    answers: tuple[Array, ...]

    def for_rows(self, n_rows: int) -> Answers:
        return [np.tile(answer, (n_rows, 1)) for answer in self.answers]


@dataclass(frozen=True)
class Ridge:
    """The baseline that is linear in the first features of a row, as many as `stack` takes."""

    stack: Stack
    readout: Readout
    links: tuple[Link, ...]

    def scores(self, rows: Array) -> Array:
        return self.readout.predict(self.stack, rows[:, : len(self.stack.scaling.mean)])


def fit_constant(truth: Array, weights: Array, targets: Values | Labels) -> Constant:
    """Return the best constant for these uncoded targets, which have a column for each output."""
    if isinstance(targets, Values):
        return Constant(((weights / weights.sum()) @ truth.astype(np.float64),))
    pairs = zip(truth.T, targets.outputs, strict=True)
    # Half a row for each class keeps one that the sample lacks from being impossible.
    counts = [
        np.bincount(places_of_labels(labels, classes) + 1, weights, len(classes.labels) + 1)[1:]
        + 0.5
        for labels, classes in pairs
    ]
    return Constant(tuple(count / count.sum() for count in counts))


def fit_ridge(
    sample: Examples, scaling: Scaling, targets: Values | Labels, by_time: bool
) -> tuple[Ridge, Array]:
    """Return linear ridge on the sample's kept rows, and its scores for the validation rows."""
    stack = Stack(scaling, None, (), direct_links=True)
    solved = solve_examples(stack, sample, ReadoutSpec(None, True, "float64"))
    links: tuple[Link, ...] = ()
    if isinstance(targets, Labels):
        validation, scores = validation_part(sample), solved.predictions
        levelled = without_drift(scores, validation) if by_time else scores
        links = fit_links(targets, levelled, validation)
    return Ridge(stack, solved.trial or solved.readout, links), solved.predictions


def decoded(scores: Array, links: Sequence[Link], targets: Values | Labels) -> Answers:
    """Return coded scores as values or probabilities. Without `links`, they are probabilities."""
    if isinstance(targets, Values):
        return [np.reshape(targets.decode(scores), scores.shape)]
    if not links:
        return targets.split(scores)
    pairs = zip(links, targets.split(scores), strict=True)
    return [np.exp(link.log_probabilities(part)) for link, part in pairs]
