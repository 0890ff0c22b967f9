"""From format 2 to format 3."""

from typing import Any

from dmelm.model.migrations.format_2 import embedding, estimator, prediction, preprocessing


def upgraded(kind: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the tag and the fields that a record of format 2 has in format 3."""
    for part in (embedding, estimator, prediction, preprocessing):
        kind, fields = part.upgraded(kind, fields)
    return kind, fields
