"""A predictor's scores on all held-out rows, or on a table, beside those of simple guesses."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from dmelm.engine.passes import total
from dmelm.engine.running import shared
from dmelm.engine.sample import gather_sample
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.prediction.calibration import Link
from dmelm.kernels.prediction.measures import (
    Answers,
    Errors,
    errors_of,
    places_of_labels,
    predictions_of,
    reliability,
    scores_from,
)
from dmelm.kernels.prediction.stack import Stack
from dmelm.kernels.prediction.targets import Labels, Values
from dmelm.kernels.randomness import uniform_at
from dmelm.kernels.readout import Readout
from dmelm.kernels.ridge import ReadoutSpec, solve_examples, validation_part
from dmelm.kernels.sample import Sample
from dmelm.model.prediction import Predictor
from dmelm.stages.prediction.evidence import fit_links, without_drift
from dmelm.stages.prediction.fit import PredictorFit
from dmelm.stages.prediction.table import Splitter, Table
from dmelm.storage.records import digest
from dmelm.storage.work import Stage, WorkStore

# The most rows whose predictions a report draws.
DRAWN_ROWS = 100_000
# Enough rows to find the mean target, or each class's share.
CONSTANT_ROWS = 100_000


@dataclass(frozen=True)
class Constant:
    """The guess that ignores the features: the mean target, or each class's share."""

    answers: tuple[Array, ...]


@dataclass(frozen=True)
class Ridge:
    """The guess that is linear in the features."""

    stack: Stack
    readout: Readout
    links: tuple[Link, ...]

    def scores(self, rows: Array) -> Array:
        return self.readout.predict(self.stack, rows, "float64")


@dataclass(frozen=True)
class Measured:
    """Each guesser's errors on `n_rows`, and the truth and the model's predictions for some."""

    n_rows: int
    errors: tuple[Errors, ...]
    truth: Array
    predicted: Array

    def __add__(self, other: "Measured") -> "Measured":
        return Measured(
            self.n_rows + other.n_rows,
            tuple(map(total, self.errors, other.errors)),
            np.concatenate([self.truth, other.truth]),
            np.concatenate([self.predicted, other.predicted]),
        )


@dataclass(frozen=True)
class Validation:
    """The scores of `n_rows`, and some of their true and predicted targets, by output."""

    n_rows: int
    scores: dict[str, float]
    truth: Array
    predicted: Array
    reliability: Array


Guesser = Predictor | Ridge | Constant
# By the prefix of their scores' names, with the model first and the constant last.
Guessers = Mapping[str, Guesser]
HELD_OUT = Stage("held_out", Measured)


def validate(fit: PredictorFit, store: WorkStore) -> Validation:
    """Return the scores of every held-out row. Class weights steer a fit, and count in no score."""
    predictor, sample, coded = fit.predictor, fit.sample, fit.coded
    targets, (ridge, ridge_scores) = predictor.targets, _ridge(fit)
    labels = np.reshape(targets.decode(sample.targets), (len(sample), -1))
    weights = sample.weights / coded.coding.weigh(labels, np.ones(len(sample)))
    is_kept = ~sample.is_validation if sample.has_fold else np.ones(len(sample), bool)
    constant = _constant(labels[is_kept], weights[is_kept], targets)
    if fit.trial is None:
        answers = {
            "": _decoded(fit.scores, predictor.links, targets),
            "ridge_": _decoded(ridge_scores, ridge.links, targets),
            "constant_": _answers(constant, sample.rows, targets),
        }
        errors = tuple(errors_of(labels, one, weights, targets) for one in answers.values())
        predicted = predictions_of(answers[""], targets)
        return _validation(Measured(fit.n_rows, errors, labels, predicted), answers, targets)
    guessers: Guessers = {"": fit.trial, "ridge_": ridge, "constant_": constant}
    return _measure(guessers, coded.table, coded.splitter, coded.threshold, store)


def evaluate(predictor: Predictor, table: Table) -> Validation:
    """Return the scores of all of a table's rows, beside the best constant guess for them."""
    runner, targets = table.rows.runner, predictor.targets
    [some] = runner.fetch(gather_sample(runner, "sample", table.targets, CONSTANT_ROWS, 0).rows)
    some = some.reshape(len(some), -1)
    if some.shape[1] != targets.n_outputs:
        raise InputError(f"the target has {some.shape[1]} columns, not {targets.n_outputs}")
    guessers: Guessers = {"": predictor, "constant_": _constant(some, np.ones(len(some)), targets)}
    return _measure(guessers, table, Splitter(True, table.rows.n_rows, 0, 0), 0.0, WorkStore())


def _measure(
    guessers: Guessers, table: Table, splitter: Splitter, threshold: float, store: WorkStore
) -> Validation:
    """Return the scores of the rows whose split key is at least `threshold`, in one pass."""
    model = guessers[""]
    assert isinstance(model, Predictor)
    share = DRAWN_ROWS / table.rows.n_rows
    function = partial(_errors, targets=model.targets, threshold=threshold, drawn_share=share)
    measuring = table.per_batch(function, splitter, shared(tuple(guessers.values())))
    about = (digest(guessers) if store.path else None, splitter, threshold)
    work = measuring.stored(table.rows, store, HELD_OUT, about, title="score")
    [measured] = table.rows.runner.fetch(work.value)
    store.drop_checkpoints()
    return _validation(measured, guessers, model.targets)


def _errors(
    _start: int,
    batch: Sample,
    guessers: tuple[Guesser, ...],
    targets: Values | Labels,
    threshold: float,
    drawn_share: float,
) -> Measured:
    def measured(index: Array, weights: Array) -> Measured:
        rows, truth = batch.rows[index], batch.targets[index]
        answers = [_answers(guesser, rows, targets) for guesser in guessers]
        errors = tuple(errors_of(truth, one, weights, targets) for one in answers)
        is_drawn = (uniform_at(batch.positions[index], 0) < drawn_share) & (weights > 0)
        shown = (truth[is_drawn], predictions_of(answers[0], targets)[is_drawn])
        kind = object if isinstance(targets, Labels) else np.float64
        return Measured(int((weights > 0).sum()), errors, *(one.astype(kind) for one in shown))

    index = np.flatnonzero(batch.split_keys >= threshold)
    if not len(index):
        # One row of no weight gives errors of the right shapes.
        return measured(np.zeros(1, np.intp), np.zeros(1))
    width = sum(answer.shape[1] for answer in _answers(guessers[-1], batch.rows[:1], targets))
    parts = (index[span] for span in tiles(len(index), width, min_rows=1024))
    first = next(parts)
    result = measured(first, batch.weights[first])
    return sum((measured(part, batch.weights[part]) for part in parts), result)


def _validation(
    measured: Measured, guessers: Mapping[str, object], targets: Values | Labels
) -> Validation:
    scores = {
        prefix + name: value
        for prefix, errors in zip(guessers, measured.errors, strict=True)
        for name, value in scores_from(errors, targets).items()
    }
    curve = reliability(measured.errors[0])
    return Validation(measured.n_rows, scores, measured.truth, measured.predicted, curve)


def _constant(truth: Array, weights: Array, targets: Values | Labels) -> Constant:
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


def _ridge(fit: PredictorFit) -> tuple[Ridge, Array]:
    """Return linear ridge on the sample's kept rows, and its scores for the validation rows."""
    targets, rows = fit.predictor.targets, validation_part(fit.sample)
    stack = Stack(fit.predictor.machines[0].design.stack.scaling, None, (), direct_links=True)
    solved = solve_examples(stack, fit.sample, ReadoutSpec(None, True, "float64"))
    links: tuple[Link, ...] = ()
    if isinstance(targets, Labels):
        found = solved.predictions
        found = without_drift(found, rows) if fit.coded.splitter.by_time else found
        links = fit_links(targets, found, rows)
    return Ridge(stack, solved.trial or solved.readout, links), solved.predictions


def _answers(guesser: Guesser, rows: Array, targets: Values | Labels) -> Answers:
    if isinstance(guesser, Constant):
        return [np.tile(answer, (len(rows), 1)) for answer in guesser.answers]
    return _decoded(guesser.scores(rows), guesser.links, targets)


def _decoded(scores: Array, links: Sequence[Link], targets: Values | Labels) -> Answers:
    if isinstance(targets, Values):
        return [np.reshape(targets.decode(scores), scores.shape)]
    pairs = zip(links, targets.split(scores), strict=True)
    return [np.exp(link.log_probabilities(part)) for link, part in pairs]
