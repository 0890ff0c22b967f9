"""What a fit to a table can promise of new rows: later ones, and those of unseen subjects."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dmelm.engine.passes import Pass
from dmelm.engine.running import Runner, task
from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.intervals import Intervals
from dmelm.kernels.prediction.widening import (
    ErrorQuantiles,
    LaterWidening,
    UnseenWidening,
    comparable,
)
from dmelm.kernels.preprocessing.dates import DAY
from dmelm.kernels.preprocessing.names import listed
from dmelm.kernels.randomness import generator
from dmelm.kernels.tables.variables import LABEL
from dmelm.model.preprocessing import Rules
from dmelm.notices import notify
from dmelm.stages.prediction.column_views import (
    ColumnView,
    column_views,
    find_leaks,
    find_subjects,
    find_time,
)
from dmelm.stages.prediction.rehearsal import Rehearsal, Rehearsed, scores_of
from dmelm.stages.prediction.training import KEPT_SHARE
from dmelm.stages.prediction.validation import AnyFit, Model, held_out_rows, model_of

# Fewer rows on either side of a split give no score worth stating.
MIN_ROWS = 10
# A fifth of this many subjects is enough to score. Fewer are all scored, in this many folds.
MANY_SUBJECTS, N_SUBJECT_FOLDS = 400, 3
# Rows after this share of the dates are later, so that one mistyped year does not hide the future.
LAST_DATE_SHARE = 0.999


@dataclass(frozen=True)
class Assessment:
    """The model with its intervals widened, and the findings as `run.json` holds them.

    `held_out` has the scores of the sample's held-out rows.
    """

    model: Model
    held_out: dict[str, float]
    findings: dict[str, Any] = field(default_factory=dict)

    @property
    def scores(self) -> dict[str, dict[str, float]]:
        """The scores on each kind of new row."""
        kinds = [kind for kind in ("later_rows", "unseen_subjects") if kind in self.findings]
        return {"held_out": self.held_out} | {kind: self.findings[kind]["scores"] for kind in kinds}


def assess(fit: AnyFit, rules: Rules | None) -> Assessment:
    """Score later rows and unseen subjects, and name the columns that give the target away.

    `rules` made the features, if the input was a table. A split by time scores later rows
    already, and one by groups says which rows matter.
    """
    sample, coded, model = fit.sample, fit.coded, model_of(fit)
    kept = sample[~sample.is_validation] if sample.has_fold else sample
    held_out = scores_of(fit, held_out_rows(fit), fit.scores, kept)
    findings: dict[str, Any] = {"n_near_copies": coded.table.n_copies or 0}
    # An array has no dates or names, and neither has a layer that stands for wide rows.
    if rules is None or not rules.columns or rules.width != sample.rows.shape[1]:
        return Assessment(model, held_out, findings)
    views = column_views(rules)
    # With one column, a perfect fit is no surprise.
    leaking = find_leaks(views, sample, model.targets) if len(rules.columns) > 1 else []
    subjects = find_subjects(views, sample, leaking)
    if leaking:
        notify(
            f"the target is given away by {listed([repr(name) for name in leaking])}; a column "
            "that is not known before the target makes every score too good, so drop it if so"
        )
    result = Assessment(model, held_out, findings | {"leaking_columns": leaking})
    if coded.table.groups is not None:
        return result
    time = None if coded.splitter.by_time else find_time(views)
    later = _later_folds(time.values(sample.rows)) if time else []
    unseen = _subject_folds(subjects.values(sample.rows)) if subjects else []
    if not (later or unseen):
        return result
    rehearsal = Rehearsal(fit, rules, views)
    refits = [
        task(rehearsal.outcome, in_fold=fold, n_folds=len(folds), is_later=folds is later)
        for folds in (later, unseen)
        for fold in folds
    ]
    # The sample and the model are in this process, so its threads do the work.
    outcomes = Runner(in_process=True).compute("new rows", refits)
    if time and later:
        found = rehearsal.result(later, outcomes[:1])
        result = _with_later_rows(result, found, time, time.values(sample.rows), later[0])
    if subjects and unseen:
        found = rehearsal.result(unseen, outcomes[len(later) :])
        result = _with_unseen_subjects(result, found, subjects, _known_subjects(fit, subjects))
    return result


def _later_folds(days: Array) -> list[Array]:
    """Return a mask of the latest fifth of the rows, unless either side has too few."""
    if np.isnan(days).all():
        return []
    cut = np.nanquantile(days, KEPT_SHARE, method="higher")
    return [days >= cut] if min((days >= cut).sum(), (days < cut).sum()) >= MIN_ROWS else []


def _subject_folds(values: Array) -> list[Array]:
    """Return masks that each hold whole subjects. A row with no subject is in none."""
    subjects = generator(0, "subjects").permutation(np.unique(values[~np.isnan(values)]))
    parts = np.array_split(subjects, N_SUBJECT_FOLDS)
    if len(subjects) >= MANY_SUBJECTS:
        parts = [subjects[int(KEPT_SHARE * len(subjects)) :]]
    folds = [np.isin(values, part) for part in parts]
    return folds if min(np.count_nonzero(~fold) for fold in folds) >= MIN_ROWS else []


def _with_later_rows(
    result: Assessment, found: Rehearsed, time: ColumnView, days: Array, is_later: Array
) -> Assessment:
    last = float(np.nanquantile(days, LAST_DATE_SHARE, method="higher"))
    horizon = last - float(np.nanmax(days[~is_later]))
    # A few dates' rows still differ in much else, so they count as at least this many.
    n_times = max(len(np.unique(days[is_later])), 20)
    widened = []
    for output, intervals in enumerate(result.model.intervals or ()):
        sizes = intervals.local_sizes(found.examples.rows, found.predicted[:, output])
        ratios = np.abs(found.residuals[:, output]) / sizes
        errors = ErrorQuantiles.of(ratios, found.examples.weights, n_times)
        later = LaterWidening(int(time.features[0]), last, horizon, errors)
        widened.append(replace(intervals, later=later))
    since = np.datetime64(round(time.origin + days[is_later].min() * DAY), "s")
    about = {"column": time.name, "since": str(since).removesuffix("T00:00:00")}
    return _with_finding(result, "later_rows", about, found, widened)


def _with_unseen_subjects(
    result: Assessment, found: Rehearsed, view: ColumnView, known: Array
) -> Assessment:
    n_scored, widened = len(np.unique(view.values(found.examples.rows))), []
    for output, intervals in enumerate(result.model.intervals or ()):
        sizes = np.abs(found.residuals[:, output])
        errors = ErrorQuantiles.of(sizes, found.examples.weights, n_scored)
        unseen = UnseenWidening(view.features, view.factors, known, errors)
        widened.append(replace(intervals, unseen=unseen))
    about = {"column": view.name, "n_subjects": len(known)}
    return _with_finding(result, "unseen_subjects", about, found, widened)


def _with_finding(
    result: Assessment, kind: str, about: dict[str, Any], found: Rehearsed, widened: list[Intervals]
) -> Assessment:
    model = replace(result.model, intervals=tuple(widened)) if widened else result.model
    finding = about | {"n_rows": len(found.examples), "scores": found.scores}
    return Assessment(model, result.held_out, result.findings | {kind: finding})


def _known_subjects(fit: AnyFit, view: ColumnView) -> Array:
    """Return the subjects of all training rows. Numbers take a pass, unless all were sampled."""
    rows = fit.coded.table.rows
    if view.kind == LABEL:
        return view.unknown + 1.0 + np.arange(view.n_labels)
    if rows.n_rows == len(fit.sample):
        return _subjects_of(0, fit.sample.rows, view)
    gathering = Pass(_subjects_of, rows.array, view).reduce(rows.runner, "subjects", _union)
    return np.asarray(rows.runner.fetch(gathering)[0])


def _subjects_of(_start: int, rows: Array, view: ColumnView) -> Array:
    values = view.values(rows)
    return np.unique(comparable(values[~np.isnan(values)]))


def _union(*parts: Array) -> Array:
    return np.unique(np.concatenate(parts))
