"""The record of an estimator, from format 2 to format 3."""

from typing import Any


def upgraded(kind: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if kind != "estimator":
        return kind, fields
    if fields["name"] == "Pipeline":
        # The axes of the input were kept by the last step, although the first one reads it.
        steps = [step["fields"] for _, step in fields["parameters"]["mapping"]["steps"]]
        axes, steps[-1]["axes"] = steps[-1]["axes"], []
        steps[0]["axes"] = axes
    added = ("preprocessor", "output", "batch_column", "profile", "wide_layer")
    return kind, fields | dict.fromkeys(added)
