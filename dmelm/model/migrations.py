"""Bringing the JSON of a released format up to date. Arrays are never rewritten."""

import re
from typing import Any

from dmelm.model.schema import FORMAT_VERSION

# Format 1 tagged records with the names of their classes. Most became those names in snake case.
TAGS_2 = {
    "SavedEstimator": "estimator", "NormalizedGaussians": "gaussian_units", "Rules": "preprocessor",
    "Recipe": "hyperparameters", "Diagnosis": "diagnostics", "Unrolling": "ltsa",
    "Triangle": "tsqr", "Filler": "imputer",
}  # fmt: skip
FIELDS_2 = {
    "recipe": "hyperparameters", "diagnosis": "diagnostics", "doubts": "warnings",
    "oddities": "notes", "n_pieces": "n_connected", "judged": "validation", "filler": "imputer",
}  # fmt: skip
# What format 1 left to constants in the code, or to a field's default.
ADDED_2: dict[str, dict[str, Any]] = {
    "estimator": {"axes": []},
    "predictor": dict.fromkeys(("bounds", "intervals", "importances", "density", "experts")),
    "stack": {"link_weight": 0.1},
    "preprocessor": {"dates": [], "means": None},
    "spelling": {"gaps": ["", "?", "NA", "N/A", "n/a", "NaN", "nan", "null", "NULL", "#N/A"]},
    "blend": {"n_active": 10, "n_rounds": 5, "sharpness": 4.0, "floor": 1e-4}
    | {"index": None, "slopes": None, "extrapolation": 0.0},
    "projection": {"unit_rows": False},
    "trust": {"within_patch": 1e-4, "scales": None, "index": None},
    "candidate": {"recall": None, "group_recall": None},
}


def _to_format_2(kind: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    tag = TAGS_2.get(kind) or re.sub(r"\B([A-Z])", r"_\1", kind).lower()
    fields = ADDED_2.get(tag, {}) | {FIELDS_2.get(name, name): fields[name] for name in fields}
    if tag == "manifold":
        fields |= fields.pop("surroundings")["fields"]
    if tag == "candidate":
        fields["keeps_distances"] = fields["layout"] != "tsne"
    return tag, fields


# For each version, what turns one of its records into the next version's.
MIGRATIONS = {1: _to_format_2}


def migrated(tree: Any, version: int) -> Any:
    """Return the JSON of a model of this format version in today's format."""
    match tree:
        case {"kind": str(kind), "fields": dict(fields)}:
            fields = {name: migrated(node, version) for name, node in fields.items()}
            for step in range(version, FORMAT_VERSION):
                kind, fields = MIGRATIONS[step](kind, fields)
            return {"kind": kind, "fields": fields}
        case dict():
            return {key: migrated(node, version) for key, node in tree.items()}
        case list():
            return [migrated(node, version) for node in tree]
    return tree
