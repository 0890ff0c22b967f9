"""From format 1 to format 2."""

import re
from typing import Any

# Format 1 tagged records with the names of their classes. Most became those names in snake case.
TAGS = {
    "SavedEstimator": "estimator", "NormalizedGaussians": "gaussian_units", "Rules": "preprocessor",
    "Recipe": "hyperparameters", "Diagnosis": "diagnostics", "Unrolling": "ltsa",
    "Triangle": "tsqr", "Filler": "imputer",
}  # fmt: skip
FIELDS = {
    "recipe": "hyperparameters", "diagnosis": "diagnostics", "doubts": "warnings",
    "oddities": "notes", "n_pieces": "n_connected", "judged": "validation", "filler": "imputer",
}  # fmt: skip
# What format 1 left to constants in the code, or to a field's default.
ADDED: dict[str, dict[str, Any]] = {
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


def upgraded(kind: str, fields: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the tag and the fields that a record of format 1 has in format 2."""
    tag = TAGS.get(kind) or re.sub(r"\B([A-Z])", r"_\1", kind).lower()
    fields = ADDED.get(tag, {}) | {FIELDS.get(name, name): fields[name] for name in fields}
    if tag == "manifold":
        fields |= fields.pop("surroundings")["fields"]
    if tag == "candidate":
        fields["keeps_distances"] = fields["layout"] != "tsne"
    return tag, fields
