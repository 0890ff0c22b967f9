"""Weighing an ensemble's members into one predictor."""

from collections.abc import Sequence

import numpy as np

from dmelm.kernels.ensembles import weighted_members
from dmelm.kernels.examples import Examples
from dmelm.kernels.prediction.calibration import fit_link
from dmelm.kernels.prediction.targets import Labels, Values
from dmelm.kernels.prediction.tuning import Design
from dmelm.kernels.ridge import Solution
from dmelm.model.prediction import Machine, Predictor


def combine(
    designs: Sequence[Design],
    solutions: Sequence[Solution],
    validation: Examples,
    targets: Values | Labels,
    dtype: str,
) -> Predictor:
    """Weigh the members, and calibrate, on their out-of-sample predictions for `validation`."""
    roots = np.sqrt(validation.weights / validation.weights.sum())[:, None]
    fitted = [
        Machine(design, solution.readout, float(solution.alpha))
        for design, solution in zip(designs, solutions, strict=True)
    ]
    machines, weights = weighted_members(
        fitted, [roots * (validation.targets - own.predictions) for own in solutions]
    )
    scores = np.tensordot(weights, [own.predictions for own in solutions], 1)
    links = []
    if isinstance(targets, Labels):
        for own, truth in zip(
            targets.split(scores), targets.split(validation.targets), strict=True
        ):
            links.append(fit_link(own, truth, validation.weights))
    noise = np.linalg.norm(roots * (validation.targets - scores), axis=0)
    return Predictor(machines, weights, targets, tuple(links), noise, dtype)
