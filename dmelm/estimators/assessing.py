"""Giving a fitted predictor its scores on new rows, and the intervals that go with them."""

from typing import Any

from dmelm.model.preprocessing import Rules
from dmelm.stages.prediction.assessment import assess


def assess_last_fit(estimator: Any, rules: Rules | None) -> None:
    """Set `scores_` and `findings_`, and widen the intervals. `rules` made the features."""
    assessment = assess(estimator._last_fit, rules)
    estimator._state = assessment.model
    estimator.scores_, estimator.findings_ = assessment.scores, assessment.findings
