"""The records of a preprocessor, from format 2 to format 3."""

from typing import Any


def upgraded(kind: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if kind == "factor":
        fields["labels"] = fields["all_labels"] = None
    if kind == "preprocessor":
        fields["layer_inputs"] = fields["profile"] = None
    return kind, fields
