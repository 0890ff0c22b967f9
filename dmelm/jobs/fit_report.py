"""What a fit adds to its summary for its report, and that report."""

from collections.abc import Mapping, Sequence
from typing import Any

from dmelm.jobs.features import Features
from dmelm.jobs.summary import LISTED_COLUMNS
from dmelm.kernels.prediction.measures import decisions_from
from dmelm.report.fit_page import prediction_report
from dmelm.stages.prediction.validation import AnyFit, Validation, model_of


def fit_report(
    summary: dict[str, Any],
    names: Sequence[str],
    held_out: Validation,
    fit: AnyFit,
    features: Features,
    roles: Mapping[str, str],
) -> str:
    """Complete the summary, and return the page.

    `names` are those of the outputs. `roles` says what some columns that are no features are for.
    """
    summary |= decisions_from(held_out.errors, model_of(fit).targets)
    summary["excluded_columns"] = _excluded_columns(features, roles)
    return prediction_report(summary, names, held_out, fit, features.rules)


def _excluded_columns(features: Features, roles: Mapping[str, str]) -> dict[str, str]:
    """Return the first columns that the flags kept from being features, each with the reason."""
    source, offered = features.input, set(features.names)
    reasons = dict.fromkeys(source.index, "it names the rows")
    reasons |= dict.fromkeys(source.find_columns("--drop", source.given.drop), "named by --drop")
    reasons |= roles
    excluded = [name for name in source.names if name not in offered]
    excluded.sort(key=lambda name: name not in reasons)
    return {name: reasons.get(name, "not among --columns") for name in excluded[:LISTED_COLUMNS]}
