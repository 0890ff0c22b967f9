"""Measuring a stored model on the rows of a file."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dmelm import metrics
from dmelm.errors import InputError
from dmelm.estimators.manifold import ManifoldELM
from dmelm.estimators.predicting import Predicting
from dmelm.kernels.arrays import rms_radius
from dmelm.kernels.embedding.quality import judged_neighbors
from dmelm.pipeline.columns import Column, find_column, side_by_side
from dmelm.pipeline.stored import StoredModelJob
from dmelm.pipeline.workers import require_visible
from dmelm.stages.rows import as_rows
from dmelm.stages.running import Runner
from dmelm.stages.sample import gather_together
from dmelm.stages.scoring import score_table

SCORED_ROWS = 5000


class ScoreJob(StoredModelJob):
    def __init__(
        self, model: Path, input_path: Path, array: str | None, targets: Sequence[str]
    ) -> None:
        """With no `targets`, a predictor's have the names that they had in the fit."""
        super().__init__(model, input_path, array)
        self.targets: list[Column] = []
        if isinstance(self.model, ManifoldELM):
            self.targets = [find_column("--target", name, self.source) for name in targets]
            return
        if not isinstance(self.model, Predicting):
            raise InputError(f"{model} holds a {type(self.model).__name__}; score it in Python")
        names = targets or self.fitted_run.get("targets")
        if not names:
            raise InputError("name the true values with --target")
        self.targets = [find_column("--target", name, self.source) for name in names]
        if self.features is self.source and any(own.index is not None for own in self.targets):
            raise InputError(
                f"every column of {input_path} is a feature, so none can be the target"
            )

    def run(self) -> dict[str, Any]:
        require_visible({self.source.path, *(column.source.path for column in self.targets)})
        if isinstance(self.model, ManifoldELM):
            return self._summary("score") | self._embedding_scores(self.model)
        table = self.model._table(
            self.features, side_by_side(self.targets), None, None, reset=False
        )
        return self._summary("score") | {"scores": score_table(self.model._fitted, table)}

    def _embedding_scores(self, model: ManifoldELM) -> dict[str, Any]:
        """The measures of `metrics` on one sample. Targets are taken as the true coordinates."""
        arrays = [
            as_rows(self.features).array,
            *([side_by_side(self.targets)] if self.targets else []),
        ]
        rows, *truth = gather_together(Runner(), "sample", arrays, SCORED_ROWS, seed=0)
        coordinates, trust = model.transform(rows), model.score_samples(rows)
        misses = np.linalg.norm(model.inverse_transform(coordinates) - rows, axis=1)
        # Neighbours are those that the model saw, so columns are scaled as it scales them.
        scaled = replace(model._fitted.embedder.projection, axes=None)(rows)
        n_neighbors = judged_neighbors(len(rows))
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
        scores = {"inverse_error": float(np.sqrt(np.mean(misses**2)) / rms_radius(rows))}
        if truth:
            columns = truth[0].reshape(len(rows), -1)
            estimates["procrustes_error"] = metrics.procrustes_error(columns, coordinates)
            scores["affine_r2"] = float(metrics.affine_r2(columns, coordinates).mean())
        return {
            "n_scored_rows": len(rows),
            "scores": {name: float(value) for name, value in estimates.items()} | scores,
            "standard_errors": {name: value.standard_error for name, value in estimates.items()},
        }
