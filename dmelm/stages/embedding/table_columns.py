"""What an embedding is told about a table's columns, so that it can give each one vote."""

from dmelm.kernels.embedding.columns import FeatureGroup
from dmelm.model.preprocessing import Rules


def table_columns(rules: Rules | None) -> tuple[FeatureGroup, ...] | None:
    """Return the columns in the order of their features, or None if the input was an array."""
    if rules is None or not rules.columns:
        return None
    if rules.normalize and rules.numbers:
        columns = [FeatureGroup("numbers", "matrix", rules.n_numbers)]
    else:
        columns = [
            FeatureGroup(rule.name, "vector" if rule.width else "number", rule.width or 1)
            for rule in rules.numbers
        ]
    columns += [FeatureGroup(rule.name, "labels", len(rule.labels)) for rule in rules.categories]
    columns += [FeatureGroup(rule.name, "date", len(rule.feature_names)) for rule in rules.dates]
    return tuple(columns)
