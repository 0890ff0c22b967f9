"""Measuring a stored model on the rows of a file."""

import tempfile
from contextlib import suppress
from typing import Any

import numpy as np
from sklearn.base import is_classifier
from upath import UPath

from dmelm import metrics
from dmelm.engine.rows import Rows
from dmelm.engine.running import Runner
from dmelm.engine.sample import gather_together
from dmelm.engine.subset import complete_rows
from dmelm.errors import InputError
from dmelm.estimators.base import fitted_record
from dmelm.estimators.manifold import ManifoldELM
from dmelm.jobs import settings
from dmelm.jobs.columns import side_by_side
from dmelm.jobs.drift import add_drift
from dmelm.jobs.fit import find_weight
from dmelm.jobs.plan import log_plan
from dmelm.jobs.stored import StoredModelJob
from dmelm.jobs.workers import require_visible
from dmelm.kernels.embedding.quality import validation_neighbors
from dmelm.kernels.prediction.measures import decisions_from
from dmelm.stages.drift.watching import deferring_drift
from dmelm.stages.embedding.scored_rows import (
    in_model_metric,
    n_scored_rows,
    relative_inverse_error,
)
from dmelm.stages.prediction.table import as_table
from dmelm.stages.prediction.validation import evaluate
from dmelm.stages.preprocessing.task import spelled_as
from dmelm.stages.usable import lacking_targets
from dmelm.storage.inputs.files import has_known_suffix
from dmelm.storage.paths import absolute, scratch_beside
from dmelm.storage.run_folder import RunFolder
from dmelm.storage.work import WorkStore


class ScoreJob(StoredModelJob):
    def __init__(self, step: settings.Score, is_local: bool) -> None:
        """With no target, a predictor's have the names that they had in the fit.

        A text table is parsed into a temporary folder if the workers are on this host, and
        otherwise beside the model, which they are likely to see.
        """
        super().__init__(step)
        model = absolute(step.model)
        self.scratch = absolute(tempfile.gettempdir()) / "dmelm" if is_local else model
        names = self.input.split(step.target) or RunFolder(model).read().get("targets", ())
        if not names and not isinstance(self.estimator, ManifoldELM):
            raise InputError("name the true values with --target")
        self.targets = [self.input.find("--target", name) for name in names]
        self.weight = self._find_weight(step.weight, RunFolder(model).read().get("weight"))
        self._find_columns([*self.targets, *self.weight])
        if (
            len(self.input.names) == self.columns.rules.n_numbers
            and not self.columns.rules.columns
            and any(map(self.input.is_column, self.targets))
        ):
            raise InputError("every column of the input is a feature, so none can be the target")

    def _find_weight(self, flag: str | None, fitted: str | None) -> list[str]:
        """Return the column that `--weight` names, or else the fit's, if this input has it."""
        if flag and isinstance(self.estimator, ManifoldELM):
            raise InputError("--weight needs a regressor or a classifier, and this is an embedding")
        if flag:
            return [find_weight(self.input, flag)]
        # A file of weights belongs to the fit's own rows.
        if fitted and not has_known_suffix(fitted):
            with suppress(InputError):
                return [find_weight(self.input, fitted)]
        if fitted:
            self.input.notices.append(
                f"the fit was weighted by {fitted!r}, and these scores are not; give --weight"
            )
        return []

    def run(self) -> dict[str, Any]:
        log_plan(self.plan(Runner().capacity()), self.input)
        require_visible(self.input.paths)
        with scratch_beside(self.scratch) as scratch:
            return self._scores(scratch)

    def _scores(self, scratch: UPath) -> dict[str, Any]:
        model = self.estimator
        found = getattr(model, "classes_", np.empty(0))
        classes: list[Any] = found if isinstance(found, list) else [found]
        has_words = classes[0].dtype.kind not in "biuf"
        numbers = [*(() if has_words else self.targets), *self.weight]
        with deferring_drift() as checks:
            rows = self._features(WorkStore(scratch), [*self.targets, *self.weight], numbers)
        if isinstance(model, ManifoldELM):
            rows = self._corrected(rows)
        y = side_by_side(list(map(self.input.column, self.targets))) if self.targets else None
        if has_words and y is not None:
            y = spelled_as(y, classes)
        weights = self.input.column(self.weight[0]).lazy() if self.weight else None
        may_lack = None if y is None else lacking_targets(y, weights)
        rows, [y, weights], census = complete_rows(rows, WorkStore(), may_lack, [y, weights])
        summary: dict[str, Any] = self._summary() | {"n_scored_rows": rows.n_rows}
        if n_left_out := census.n_masked + census.n_unlabelled:
            lacking = "no target or a weight of 0" if self.weight else "no target"
            summary["notices"].append(
                f"not scored: {n_left_out:,} rows that are mostly gaps or have {lacking}"
            )
        if checks:
            add_drift(summary, checks[0].run())
        if isinstance(model, ManifoldELM):
            return summary | self._embedding_scores(model, rows, y)
        table = as_table(rows, y, weights, None, has_labels=is_classifier(model))
        predictor = fitted_record(model)
        measured = evaluate(predictor, table)
        return (
            summary
            | {"scores": measured.scores}
            | decisions_from(measured.errors, predictor.targets)
        )

    def _embedding_scores(self, model: ManifoldELM, features: Rows, y: Any) -> dict[str, Any]:
        """Return `metrics` on one sample. Targets are taken as the true coordinates."""
        arrays = [features.array] if y is None else [features.array, y]
        size = n_scored_rows(features.n_columns)
        rows, *truth = gather_together(Runner(), "sample", arrays, size, seed=0)
        manifold = fitted_record(model)
        coordinates, trust = manifold(rows), manifold.trust(rows)
        # Neighbours are those that the model saw, so columns are scaled as it scales them.
        scaled = in_model_metric(manifold, rows)
        n_neighbors = validation_neighbors(len(scaled))
        estimates = {
            measure.__name__: measure(scaled, coordinates, n_neighbors=n_neighbors)
            for measure in (
                metrics.trustworthiness,
                metrics.continuity,
                metrics.neighbor_recall,
                metrics.residual_variance,
            )
        }
        distortions = metrics.local_distortion(scaled, coordinates, n_neighbors=n_neighbors)
        estimates["local_distortion"] = metrics.mean_of(distortions)
        estimates["trust"] = metrics.mean_of(trust)
        scores = {"inverse_error": relative_inverse_error(manifold, rows, coordinates)}
        if truth:
            columns = truth[0].reshape(len(scaled), -1)
            estimates["procrustes_error"] = metrics.procrustes_error(columns, coordinates)
            scores["affine_r2"] = float(metrics.affine_r2(columns, coordinates).mean())
        return {
            "n_scored_rows": len(scaled),
            "scores": {name: float(value) for name, value in estimates.items()} | scores,
            "standard_errors": {name: value.standard_error for name, value in estimates.items()},
        }
