"""The records of embeddings, from format 2 to format 3."""

from typing import Any


def upgraded(kind: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    if kind == "cell_index":
        fields["regions"] = fields.pop("cells")
        return "region_index", fields
    if kind == "candidate" and fields["seeding"] == "cells":
        fields["seeding"] = "regions"
    return kind, fields
