"""A model's scores on all held-out rows, or on a table, beside those of simple baselines."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from dmelm.engine.passes import total
from dmelm.engine.running import shared
from dmelm.engine.sample import gather_sample
from dmelm.errors import InputError
from dmelm.kernels.arrays import Array, tiles
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.bounds import Extent
from dmelm.kernels.prediction.calibration import Link
from dmelm.kernels.prediction.measures import (
    Answers,
    Errors,
    errors_of,
    predictions_of,
    scores_from,
)
from dmelm.kernels.prediction.reweighting import balancing_factors
from dmelm.kernels.prediction.scaling import fit_scaling
from dmelm.kernels.prediction.targets import Coding, Labels, Values
from dmelm.kernels.randomness import uniform_at
from dmelm.kernels.ridge import validation_part
from dmelm.kernels.sample import Sample
from dmelm.kernels.tables.losses import LogLink, Loss
from dmelm.model.prediction import Predictor
from dmelm.model.tables import TableModel
from dmelm.stages.prediction.baselines import Constant, Ridge, decoded, fit_constant, fit_ridge
from dmelm.stages.prediction.fit import PredictorFit
from dmelm.stages.prediction.table import Splitter, Table
from dmelm.stages.tables.fit import TableFit
from dmelm.storage.records import digest
from dmelm.storage.work import Stage, WorkStore

# The most rows whose predictions a report draws.
DRAWN_ROWS = 100_000
# Enough rows to find the mean target, or each class's share.
CONSTANT_ROWS = 100_000
# A fifth of more rows than this gives steady scores as it is. So few are all in the fit's sample.
MAX_BALANCED_ROWS = 4096

Model = Predictor | TableModel
AnyFit = PredictorFit | TableFit
Guesser = Model | Ridge | Constant
# By the prefix of their scores' names, with the model first and the constant last.
Guessers = Mapping[str, Guesser]


@dataclass(frozen=True)
class Measured:
    """Each guesser's errors on `n_rows`, and the truth and the model's predictions for some.

    `deviances` are weighted sums, with NaN for a guesser that has none.
    """

    n_rows: int
    errors: tuple[Errors, ...]
    deviances: Array
    truth: Array
    predicted: Array

    def __add__(self, other: "Measured") -> "Measured":
        return Measured(
            self.n_rows + other.n_rows,
            tuple(map(total, self.errors, other.errors)),
            self.deviances + other.deviances,
            np.concatenate([self.truth, other.truth]),
            np.concatenate([self.predicted, other.predicted]),
        )


@dataclass(frozen=True)
class Validation:
    """The scores of `n_rows`, some of their true and predicted targets, and the model's errors."""

    n_rows: int
    scores: dict[str, float]
    truth: Array
    predicted: Array
    errors: Errors


HELD_OUT = Stage("held_out", Measured)


def model_of(fit: AnyFit) -> Model:
    return fit.model if isinstance(fit, TableFit) else fit.predictor


def links_of(guesser: Model | Ridge) -> tuple[Link, ...]:
    """Return what turns scores into probabilities. A table's model gives those itself."""
    return () if isinstance(guesser, TableModel) else guesser.links


def uncoded(examples: Examples, coding: Coding) -> tuple[Array, Array]:
    """Return the targets as they were given, by output, and the weights without the classes'."""
    truth = np.reshape(coding.targets.decode(examples.targets), (len(examples), -1))
    return truth, examples.weights / coding.weigh(truth, np.ones(len(examples)))


def validate(fit: AnyFit, store: WorkStore) -> Validation:
    """Return the scores of every held-out row. Class weights steer a fit, and count in no score."""
    model, sample, coded = model_of(fit), fit.sample, fit.coded
    ridge, ridge_scores = _ridge(fit, sample)
    truth, weights = uncoded(sample, coded.coding)
    is_kept = ~sample.is_validation if sample.has_fold else np.ones(len(sample), bool)
    constant = fit_constant(truth[is_kept], weights[is_kept], model.targets)
    if fit.trial is not None and not _is_balanced(fit):
        guessers: Guessers = {"": fit.trial, "ridge_": ridge, "constant_": constant}
        return _measure(guessers, coded.table, coded.splitter, coded.threshold, store)
    scored = held_out_rows(fit)
    answers = {
        "": decoded(fit.scores, links_of(model), model.targets),
        "ridge_": decoded(ridge_scores, ridge.links, model.targets),
        "constant_": constant.for_rows(len(scored)),
    }
    validation = validate_answers(model, answers, *uncoded(scored, coded.coding))
    return validation if sample.has_fold else replace(validation, n_rows=fit.n_rows)


def held_out_rows(fit: AnyFit) -> Examples:
    """Return the rows that `fit.scores` are for, with the weights that they have in a score."""
    sample, scored = fit.sample, validation_part(fit.sample)
    if not _is_balanced(fit):
        return scored
    # A ridge that is tuned on all rows alike favours neither the kept rows nor the fold.
    _, estimates = _ridge(fit, replace(sample, is_validation=np.zeros(len(sample), bool)))
    return replace(scored, weights=balancing_factors(sample, estimates) * scored.weights)


def _is_balanced(fit: AnyFit) -> bool:
    """Return whether this is a short table's regression, whose random fold gets reweighted."""
    coded = fit.coded
    is_random = fit.sample.has_fold and not coded.splitter.by_time and coded.table.groups is None
    is_regression = isinstance(fit, TableFit) and not coded.table.has_labels
    return is_random and is_regression and coded.table.rows.n_rows <= MAX_BALANCED_ROWS


def evaluate(model: Model, table: Table) -> Validation:
    """Return the scores of all of a table's rows, beside the best constant guess for them."""
    runner, targets = table.rows.runner, model.targets
    [some] = runner.fetch(gather_sample(runner, "sample", table.targets, CONSTANT_ROWS, 0).rows)
    some = some.reshape(len(some), -1)
    if some.shape[1] != targets.n_outputs:
        raise InputError(f"the target has {some.shape[1]} columns, not {targets.n_outputs}")
    guessers: Guessers = {"": model, "constant_": fit_constant(some, np.ones(len(some)), targets)}
    return _measure(guessers, table, Splitter(True, table.rows.n_rows, 0, 0), 0.0, WorkStore())


def validate_answers(
    model: Model, answers: Mapping[str, Answers], truth: Array, weights: Array
) -> Validation:
    """Return the scores of answers in memory, which are keyed as `Guessers` are."""
    measured = _measured(model, answers, truth, weights, np.ones(len(truth), bool))
    return _validation(measured, answers, model.targets)


def _ridge(fit: AnyFit, sample: Examples) -> tuple[Ridge, Array]:
    if isinstance(fit, TableFit):
        # A table of texts alone has no plain feature, and a ridge needs a column.
        sample = replace(sample, rows=sample.rows[:, : max(fit.model.n_plain, 1)])
        extent = Extent.of(sample.rows)
        scaling = fit_scaling(sample.rows, sample.weights, extent.high - extent.low)
    else:
        scaling = fit.predictor.machines[0].design.stack.scaling
    return fit_ridge(sample, scaling, fit.coded.coding.targets, fit.coded.splitter.by_time)


def _measure(
    guessers: Guessers, table: Table, splitter: Splitter, threshold: float, store: WorkStore
) -> Validation:
    """Return the scores of the rows whose split key is at least `threshold`, in one pass."""
    model = guessers[""]
    assert isinstance(model, Model)
    function = partial(_errors, threshold=threshold, drawn_share=DRAWN_ROWS / table.rows.n_rows)
    measuring = table.per_batch(function, splitter, shared(guessers))
    about = (digest(guessers) if store.path else None, splitter, threshold)
    work = measuring.stored(table.rows, store, HELD_OUT, about, title="score")
    [measured] = table.rows.runner.fetch(work.value)
    store.drop_checkpoints()
    return _validation(measured, guessers, model.targets)


def _errors(
    _start: int, batch: Sample, guessers: Guessers, threshold: float, drawn_share: float
) -> Measured:
    model, constant = guessers[""], guessers["constant_"]
    assert isinstance(model, Model)
    assert isinstance(constant, Constant)

    def measured(index: Array, weights: Array) -> Measured:
        rows = batch.rows[index]
        answers = {name: _answers(one, rows, model.targets) for name, one in guessers.items()}
        is_drawn = (uniform_at(batch.positions[index], 0) < drawn_share) & (weights > 0)
        return _measured(model, answers, batch.targets[index], weights, is_drawn)

    index = np.flatnonzero(batch.split_keys >= threshold)
    if not len(index):
        # One row of no weight gives errors of the right shapes.
        return measured(np.zeros(1, np.intp), np.zeros(1))
    width = sum(map(len, constant.answers))
    parts = [index[span] for span in tiles(len(index), width, min_rows=1024)]
    first = measured(parts[0], batch.weights[parts[0]])
    return sum((measured(part, batch.weights[part]) for part in parts[1:]), first)


def _answers(guesser: Guesser, rows: Array, targets: Values | Labels) -> Answers:
    if isinstance(guesser, Constant):
        return guesser.for_rows(rows.shape[0])
    return decoded(guesser.scores(rows), links_of(guesser), targets)


def _measured(
    model: Model, answers: Mapping[str, Answers], truth: Array, weights: Array, is_drawn: Array
) -> Measured:
    targets = model.targets
    errors = tuple(errors_of(truth, one, weights, targets) for one in answers.values())
    deviances = np.full(len(answers), np.nan)
    losses = model.additive.losses if isinstance(model, TableModel) else ()
    if losses and all(isinstance(loss, LogLink) for loss in losses):
        for place, (name, [means]) in enumerate(answers.items()):
            # A ridge may predict a negative mean, which has no deviance.
            if name != "ridge_":
                deviances[place] = weights @ _deviances(losses, truth, means)
    kind = object if isinstance(targets, Labels) else np.float64
    drawn = (one[is_drawn].astype(kind) for one in (truth, predictions_of(answers[""], targets)))
    return Measured(int((weights > 0).sum()), errors, deviances, *drawn)


def _deviances(losses: Sequence[Loss], truth: Array, means: Array) -> Array:
    """Return each row's deviance, as a mean over the outputs. A negative target gives NaN."""
    truth = np.where(truth < 0, np.nan, truth)
    outputs = zip(losses, truth.T[..., None], means.T[..., None], strict=True)
    return np.asarray(np.mean([loss.deviance(loss.link(mean), y) for loss, y, mean in outputs], 0))


def _validation(
    measured: Measured, guessers: Mapping[str, object], targets: Values | Labels
) -> Validation:
    scores = dict[str, float]()
    for prefix, errors, deviance in zip(guessers, measured.errors, measured.deviances, strict=True):
        scores |= {prefix + name: value for name, value in scores_from(errors, targets).items()}
        if np.isfinite(deviance):
            scores[prefix + "deviance"] = float(deviance / errors.moments.weight)
    return Validation(
        measured.n_rows, scores, measured.truth, measured.predicted, measured.errors[0]
    )
