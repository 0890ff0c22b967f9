"""Scoring a fitted model's recipe on rows of a kind that it has not seen, by quick refits."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from dmelm.kernels.arrays import Array, concatenated
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.bounds import REACH, Extent
from dmelm.kernels.randomness import generator
from dmelm.kernels.tables.variables import LABEL, NUMBER
from dmelm.model.preprocessing import Rules
from dmelm.model.tables import TableModel
from dmelm.stages.prediction.baselines import decoded, fit_constant
from dmelm.stages.prediction.column_views import ColumnView
from dmelm.stages.prediction.refit import refit_predictor
from dmelm.stages.prediction.validation import (
    AnyFit,
    Model,
    links_of,
    model_of,
    uncoded,
    validate_answers,
)
from dmelm.stages.tables.fit import TableFit
from dmelm.stages.tables.refit import refit

# Enough rows to score, over all folds.
SCORED_ROWS = 4096
# Several folds share the cost of one refit, but each keeps at least this many rows.
MIN_TRAINING_ROWS = 1000
# A table with more than this many rows for each in its sample is fitted better than a refit is.
MAX_ROWS_PER_SAMPLED = 1.25
# A network with less of a table's model than this is not worth a refit's time.
MIN_NETWORK_SHARE = 0.1
# The errors of independent causes add up in these scores' squares.
ROOT_SCORES = ("rmse", "mae")


@dataclass(frozen=True)
class FoldOutcome:
    """A refit's coded predictions for the sample's rows at `scored`, and at `controls`."""

    scored: Array
    predicted: Array
    controls: Array
    of_controls: Array


@dataclass(frozen=True)
class Rehearsed:
    """The scores of some `examples`, and their coded predictions and residuals."""

    scores: dict[str, float]
    examples: Examples
    predicted: Array
    residuals: Array


@dataclass(frozen=True)
class Rehearsal:
    """Refits of `fit` on parts of its sample, whose features were made by `rules`.

    A refit on the sample of a longer table errs more than the model does. So it also predicts
    ordinary held-out rows, as controls, and its excess there is taken off its errors.
    """

    fit: AnyFit
    rules: Rules
    views: Sequence[ColumnView]

    def outcome(self, in_fold: Array, n_folds: int, is_later: bool) -> FoldOutcome:
        """Return the outcome on one of `n_folds` masks over the sample, of a refit on the rest."""
        sample, rng = self.fit.sample, generator(0, "rehearsal")
        is_sampled = self.fit.coded.table.rows.n_rows > MAX_ROWS_PER_SAMPLED * len(sample)
        is_control = sample.is_validation & ~in_fold & is_sampled
        is_kept = ~in_fold & ~is_control
        if is_kept.sum() < MIN_TRAINING_ROWS:
            is_kept, is_control = ~in_fold, np.zeros(len(sample), bool)

        def some(is_eligible: Array, count: float) -> Array:
            return np.sort(rng.permutation(np.flatnonzero(is_eligible))[: int(count)])

        kept = sample[some(is_kept, max(is_kept.sum() / n_folds, MIN_TRAINING_ROWS))]
        model = self._refitted(replace(kept, is_validation=np.zeros(len(kept), bool)))
        scored = some(in_fold, SCORED_ROWS / n_folds)
        controls = some(is_control, SCORED_ROWS / 2 / n_folds)
        rows = [
            self._as_new(sample.rows[scored], kept.rows, is_later),
            self._as_new(sample.rows[controls], kept.rows, is_later=False),
        ]
        predicted, of_controls = np.split(_scores(model, np.vstack(rows), kept.rows), [len(scored)])
        return FoldOutcome(scored, predicted, controls, of_controls)

    def result(self, folds: Sequence[Array], outcomes: Sequence[FoldOutcome]) -> Rehearsed:
        """Return the scores over all these folds' outcomes."""
        sample = self.fit.sample
        scored, predicted, controls, of_controls = concatenated(
            *(list(vars(outcome).values()) for outcome in outcomes)
        )
        examples, kept = sample[scored], sample[~folds[0]] if len(folds) == 1 else sample
        scores = scores_of(self.fit, examples, predicted, kept)
        residuals = examples.targets - predicted
        if len(controls):
            corrected = self._corrected(scores, controls, of_controls)
            residuals *= corrected["rmse"] / scores["rmse"] if scores.get("rmse") else 1.0
            scores = corrected
        return Rehearsed(scores, examples, predicted, residuals)

    def _refitted(self, examples: Examples) -> Model:
        if not isinstance(self.fit, TableFit):
            return refit_predictor(self.fit.predictor, examples)
        model, network = self.fit.model, None
        if model.network and model.member_weights["network"] >= MIN_NETWORK_SHARE:
            plain = replace(examples, rows=examples.rows[:, : model.n_plain])
            network = refit_predictor(model.network, plain)
        # The rows that the model recalls include those that are left out here.
        return replace(refit(self.fit, examples, network), known=None)

    def _as_new(self, rows: Array, kept: Array, is_later: bool) -> Array:
        """Return the features that these rows would have if only the `kept` rows were known.

        A label that those lack loses its code and its target means, and so does a later period.
        """
        rows, sources, means = rows.copy(), self.rules.sources, self.rules.means
        for view in self.views:
            if view.kind == LABEL:
                values = view.values(rows)
                is_new = ~np.isin(values, view.values(kept)) & ~np.isnan(values)
                is_from_column = np.array([view.name in names for names in sources])
                rows[np.ix_(is_new, is_from_column)] = 0
                rows[is_new, view.features[0]] = view.unknown
        if is_later and means is not None:
            factors = [[means.factors[place] for place in term] for term in means.terms]
            is_period = [any(one.dates and not one.period for one in term) for term in factors]
            of_periods = np.flatnonzero(np.repeat(is_period, means.means.shape[1]))
            rows[:, self.rules.n_plain - means.width + of_periods] = 0
        return rows

    def _corrected(
        self, scores: dict[str, float], controls: Array, predicted: Array
    ) -> dict[str, float]:
        """Return the scores, better by what the model itself gains on the rows at `controls`."""
        sample = self.fit.sample
        places = (np.cumsum(sample.is_validation) - 1)[controls]
        of_refit, of_model = (
            scores_of(self.fit, sample[controls], outcome, sample)
            for outcome in (predicted, self.fit.scores[places])
        )
        corrected = dict(scores)
        for name in scores.keys() & of_refit.keys() & of_model.keys():
            power = 2 if name in ROOT_SCORES else 1
            found, refitted, best = (one[name] ** power for one in (scores, of_refit, of_model))
            # The correction is noisy, so it never passes the model's own score.
            moved = np.clip(found + best - refitted, min(found, best), max(found, best))
            corrected[name] = float(moved ** (1 / power))
        return corrected


def _scores(model: Model, rows: Array, kept: Array) -> Array:
    """Return the scores of a refit on the `kept` rows.

    The curves of a table's model are flat beyond its rows, apart from any trend. A refit's have
    knots among the rows that it left out too, so those are moved to the edge of its own.
    """
    if not isinstance(model, TableModel):
        return model.scores(rows)
    numbers = [variable.features[0] for variable in model.variables if variable.kind == NUMBER]
    extent, clipped = Extent.of(kept[:, numbers]), rows.copy()
    clipped[:, numbers] = extent.clip(rows[:, numbers])
    if (trend := model.bounds.trend) is None:
        return model.scores(clipped)
    beyond = extent.widened(REACH).clip(rows[:, numbers]) - clipped[:, numbers]
    return np.asarray(model.scores(clipped) + beyond @ trend[numbers])


def scores_of(fit: AnyFit, scored: Examples, predicted: Array, kept: Examples) -> dict[str, float]:
    """Return the scores of coded predictions, beside those of the `kept` rows' best constant."""
    model, coding = model_of(fit), fit.coded.coding
    answers = {
        "": decoded(predicted, links_of(model), model.targets),
        "constant_": fit_constant(*uncoded(kept, coding), model.targets).for_rows(len(scored)),
    }
    return validate_answers(model, answers, *uncoded(scored, coding)).scores
