"""A stored model and an input file that fits it."""

from pathlib import Path
from typing import Any

from dmelm.errors import InputError
from dmelm.persistence import load
from dmelm.pipeline.columns import features_of
from dmelm.pipeline.summary import describe_input
from dmelm.stages.rows import as_rows
from dmelm.storage.inputs import open_source
from dmelm.storage.paths import absolute
from dmelm.storage.run_folder import RunFolder


class StoredModelJob:
    """Making one checks all that can be checked without a cluster, and touches nothing."""

    def __init__(self, model: Path, input_path: Path, array: str | None) -> None:
        self.model: Any = load(model)
        if not hasattr(self.model, "transform") and not hasattr(self.model, "predict"):
            raise InputError(f"{model} holds an LTSA, which cannot place new rows")
        self.fitted_run = RunFolder(absolute(model)).read()
        self.source = open_source(input_path, array)
        n_columns, needed = as_rows(self.source).n_columns, self.model.n_features_in_
        # The input may still hold the columns that were targets or groups in the fit.
        left_out = self.fitted_run.get("left_out_columns", [])
        if n_columns not in (needed, needed + len(left_out)):
            raise InputError(
                f"{input_path} has {n_columns:,} columns, but the model was fitted on {needed:,}"
            )
        self.features = features_of(self.source, left_out if n_columns > needed else [])

    def _summary(self, command: str) -> dict[str, Any]:
        return {
            "command": command,
            "input": describe_input(self.source),
            "n_rows": self.source.shape[0],
            "n_features": self.model.n_features_in_,
        }
