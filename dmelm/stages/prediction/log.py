"""The log of a predictor's fit: what was tried, what won and why."""

import logging
from itertools import groupby

import numpy as np

from dmelm.kernels.prediction.descriptions import KernelLayer, Layer
from dmelm.kernels.prediction.pilot import MIN_GAIN, MIN_WIDENING_GAIN
from dmelm.kernels.prediction.stack import Design
from dmelm.kernels.prediction.tuning import Tuning
from dmelm.kernels.ridge import ReadoutSpec, Solution

logger = logging.getLogger(__name__)


def log_trials(tuning: Tuning, has_labels: bool, level: int) -> None:
    """Log a line for each step of the search and kind of unit, with every pilot's error."""
    metric = "Brier score" if has_labels else "scaled squared error"
    for (step, kind), trials in groupby(tuning.trials, lambda t: (t.step, _kind(t.layer))):
        errors = ", ".join(f"{_size(trial.layer)}: {trial.error:.4g}" for trial in trials)
        logger.log(level, "tried %s, %s (%s): %s", step, kind, metric, errors)
    if tuning.trials:
        rule = "least gain in error: %g%% for a change, %g%% or more for relevance, %g%% to widen"
        logger.log(level, rule, 100 * MIN_GAIN, 200 * MIN_GAIN, 100 * MIN_WIDENING_GAIN)


def log_member(name: str, design: Design, solution: Solution, spec: ReadoutSpec, how: str) -> None:
    """Log the chosen layers and ridge. `how` names the rows that validated the ridge."""
    layers = ", then ".join(f"{_kind(layer)}, {_size(layer)}" for layer in design.layers)
    ridge = f"ridge {solution.alpha:.3g}"
    if spec.alpha is not None:
        ridge += ", as given"
    elif np.isfinite(solution.errors).any():
        error = solution.errors[solution.alphas == solution.alpha][0]
        ridge += f", the best of {len(solution.alphas)} by {how} (squared error {error:.4g})"
    else:
        logger.warning("%s: too few rows to validate a ridge; fell back on %s", name, ridge)
    logger.info("%s: %s; %d relevance rounds; %s", name, layers or "linear", design.rounds, ridge)


def _kind(layer: Layer) -> str:
    if isinstance(layer, KernelLayer):
        return f"{layer.kernel} kernel"
    return f"{layer.activation} with {layer.weights} weights"


def _size(layer: Layer) -> str:
    return f"{layer.n_hidden} units at scale {layer.scale:.3g}"
