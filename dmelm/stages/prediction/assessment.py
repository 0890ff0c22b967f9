"""What a fit to a table can promise of new rows: later ones, and those of unseen subjects."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from dmelm.engine.passes import Pass
from dmelm.engine.running import Progress, one_blas_thread
from dmelm.kernels.arrays import Array
from dmelm.kernels.prediction.widening import (
    ErrorQuantiles,
    LaterWidening,
    UnseenWidening,
    comparable,
)
from dmelm.kernels.preprocessing.dates import DAY
from dmelm.kernels.preprocessing.names import listed
from dmelm.kernels.randomness import generator
from dmelm.kernels.ridge import validation_part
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
from dmelm.stages.prediction.rehearsal import Rehearsal, scores_of
from dmelm.stages.prediction.training import KEPT_SHARE
from dmelm.stages.prediction.validation import AnyFit, Model, model_of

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
    held_out = scores_of(fit, validation_part(sample), fit.scores, kept)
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
    rehearsal, time = Rehearsal(fit, rules, views), find_time(views)
    time = None if coded.splitter.by_time else time
    steps = [(_with_later_rows, time), (_with_unseen_subjects, subjects)]
    if wanted := [(step, view) for step, view in steps if view is not None]:
        progress = Progress("new rows", len(wanted))
        for step, view in wanted:
            with one_blas_thread:
                result = step(result, rehearsal, view)
            progress.advance()
        progress.finish()
    return result


def _with_later_rows(result: Assessment, rehearsal: Rehearsal, time: ColumnView) -> Assessment:
    """Add the scores of the latest fifth of the rows, from a refit on the earlier ones."""
    days = time.values(rehearsal.fit.sample.rows)
    if np.isnan(days).all():
        return result
    cut, last = np.nanquantile(days, [KEPT_SHARE, LAST_DATE_SHARE], method="higher")
    is_later = days >= cut
    if min(is_later.sum(), (days < cut).sum()) < MIN_ROWS:
        return result
    found = rehearsal.run([is_later], is_later=True)
    since = np.datetime64(round(time.origin + cut * DAY), "s")
    about = {"column": time.name, "since": str(since).removesuffix("T00:00:00")}
    finding = about | {"n_rows": len(found.examples), "scores": found.scores}
    result = replace(result, findings=result.findings | {"later_rows": finding})
    if not result.model.intervals:
        return result
    rows, widened = found.examples.rows, []
    # A few dates' rows still differ in much else, so they count as at least this many.
    n_times = max(len(np.unique(days[is_later])), 20)
    horizon = float(last - days[days < cut].max())
    for output, intervals in enumerate(result.model.intervals):
        sizes = intervals.local_sizes(rows, found.predicted[:, output])
        ratios = np.abs(found.residuals[:, output]) / sizes
        errors = ErrorQuantiles.of(ratios, found.examples.weights, n_times)
        later = LaterWidening(int(time.features[0]), float(last), horizon, errors)
        widened.append(replace(intervals, later=later))
    return replace(result, model=replace(result.model, intervals=tuple(widened)))


def _with_unseen_subjects(result: Assessment, rehearsal: Rehearsal, view: ColumnView) -> Assessment:
    """Add the scores of subjects that refits have not seen. Rows with no subject only train."""
    values = view.values(rehearsal.fit.sample.rows)
    subjects = generator(0, "subjects").permutation(np.unique(values[~np.isnan(values)]))
    parts = np.array_split(subjects, N_SUBJECT_FOLDS)
    if len(subjects) >= MANY_SUBJECTS:
        parts = [subjects[int(KEPT_SHARE * len(subjects)) :]]
    folds = [np.isin(values, part) for part in parts]
    if min(np.count_nonzero(~fold) for fold in folds) < MIN_ROWS:
        return result
    found, known = rehearsal.run(folds), _known_subjects(rehearsal.fit, view, subjects)
    about = {"column": view.name, "n_subjects": len(known)}
    finding = about | {"n_rows": len(found.examples), "scores": found.scores}
    result = replace(result, findings=result.findings | {"unseen_subjects": finding})
    if not result.model.intervals:
        return result
    widened = []
    for intervals, residuals in zip(result.model.intervals, found.residuals.T, strict=True):
        errors = ErrorQuantiles.of(np.abs(residuals), found.examples.weights, sum(map(len, parts)))
        unseen = UnseenWidening(view.features, view.factors, known, errors)
        widened.append(replace(intervals, unseen=unseen))
    return replace(result, model=replace(result.model, intervals=tuple(widened)))


def _known_subjects(fit: AnyFit, view: ColumnView, sampled: Array) -> Array:
    """Return the subjects of all training rows. Numbers take a pass, unless all were sampled."""
    rows = fit.coded.table.rows
    if view.kind == LABEL:
        return view.unknown + 1.0 + np.arange(view.n_labels)
    if rows.n_rows > len(fit.sample):
        gathering = Pass(_subjects_of, rows.array, view).reduce(rows.runner, "subjects", _union)
        [sampled] = rows.runner.fetch(gathering)
    return np.unique(comparable(sampled))


def _subjects_of(_start: int, rows: Array, view: ColumnView) -> Array:
    values = view.values(rows)
    return np.unique(values[~np.isnan(values)])


def _union(*parts: Array) -> Array:
    return np.unique(np.concatenate(parts))
