"""Measuring a stored model on the rows of a file."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dmelm.errors import InputError
from dmelm.estimators.predicting import Predicting
from dmelm.pipeline.columns import find_column, side_by_side
from dmelm.pipeline.stored import StoredModelJob
from dmelm.pipeline.workers import require_visible
from dmelm.stages.scoring import score_table


class ScoreJob(StoredModelJob):
    def __init__(
        self, model: Path, input_path: Path, array: str | None, targets: Sequence[str]
    ) -> None:
        """With no `targets`, they have the names that they had in the fit."""
        super().__init__(model, input_path, array)
        if not isinstance(self.model, Predicting):
            raise InputError(f"{model} holds no regressor or classifier")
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
        table = self.model._table(
            self.features, side_by_side(self.targets), None, None, reset=False
        )
        return self._summary("score") | {"scores": score_table(self.model._fitted, table)}
