"""The records of regressors and classifiers, from format 2 to format 3."""

from typing import Any


def upgraded(kind: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if kind == "tally":
        return "statistics", fields
    if kind == "examples":
        fields["is_validation"] = fields.pop("aside")
    if kind == "partition":
        fields["city_block"] = None
    if kind == "scaling":
        fields["rare"] = None
    if kind == "intervals":
        fields |= {"later": None, "unseen": None}
    return kind, fields
