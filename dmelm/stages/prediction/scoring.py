"""A predictor's errors on a table, in one pass."""

import numpy as np

from dmelm.engine.running import shared
from dmelm.errors import InputError
from dmelm.kernels.moments import Moments
from dmelm.kernels.prediction.scoring import measure_errors, scores_of
from dmelm.kernels.prediction.targets import Labels
from dmelm.kernels.sample import Sample
from dmelm.model.prediction import Predictor
from dmelm.model.tables import TableModel
from dmelm.stages.prediction.table import Splitter, Table


def score_table(predictor: Predictor | TableModel, table: Table) -> dict[str, float]:
    """Return the accuracy, or RMSE, MAE and R², on all of a table's rows."""
    runner, splitter = table.rows.runner, Splitter(True, table.rows.n_rows, 0, 0)
    scoring = table.per_batch(_score, splitter, shared(predictor))
    return scores_of(runner.fetch(scoring.reduce(runner, "score"))[0], table.has_labels)


def _score(_start: int, batch: Sample, predictor: Predictor | TableModel) -> Moments:
    predicted = np.reshape(predictor.predict(batch.rows), (len(batch.rows), -1))
    if predicted.shape != batch.targets.shape:
        raise InputError(
            f"the target has {batch.targets.shape[1]} columns, not {predicted.shape[1]}"
        )
    has_labels = isinstance(predictor.targets, Labels)
    return measure_errors(batch.targets, predicted, batch.weights, has_labels)
