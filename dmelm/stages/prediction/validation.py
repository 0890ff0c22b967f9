"""A fit's out-of-sample predictions, beside plain ridge's for the same rows."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dmelm.kernels.arrays import Array
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.scoring import measure_errors, scores_of
from dmelm.kernels.prediction.stack import Stack
from dmelm.kernels.ridge import ReadoutSpec, Solution, solve_examples, validation_part
from dmelm.model.prediction import Predictor


@dataclass(frozen=True)
class Validation:
    """True and predicted values or labels of the validation rows, a column for each output."""

    truth: Array
    predicted: Array
    scores: dict[str, float]


def validate(predictor: Predictor, solutions: Sequence[Solution], sample: Examples) -> Validation:
    """Return the validation rows' predictions and scores, beside linear ridge's on the sample."""
    rows = validation_part(sample)
    linear = Stack(predictor.machines[0].design.stack.scaling, None, (), direct_links=True)
    truth, predicted, by_ridge = (
        np.reshape(predictor.targets.decode(scores), (len(rows), -1))
        for scores in (
            rows.targets,
            np.tensordot(predictor.weights, [solution.predictions for solution in solutions], 1),
            solve_examples(linear, sample, ReadoutSpec(None, True, "float64")).predictions,
        )
    )
    has_labels = bool(predictor.links)
    ours, ridge = (
        scores_of(measure_errors(truth, guesses, rows.weights, has_labels), has_labels)
        for guesses in (predicted, by_ridge)
    )
    return Validation(truth, predicted, ours | {f"ridge_{name}": ridge[name] for name in ridge})
