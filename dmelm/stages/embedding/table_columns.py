"""What an embedding is told about a table's columns, so that it can give each one vote."""

from dmelm.kernels.embedding.columns import TableColumn
from dmelm.model.preprocessing import Rules


def table_columns(rules: Rules | None) -> tuple[TableColumn, ...] | None:
    """Return the columns in the order of their features, or None if the input was an array."""
    if rules is None or not rules.columns:
        return None
    if rules.normalize and rules.numbers:
        columns = [TableColumn("numbers", "matrix", rules.n_numbers)]
    else:
        columns = [
            TableColumn(rule.name, "vector" if rule.width else "number", rule.width or 1)
            for rule in rules.numbers
        ]
    columns += [TableColumn(rule.name, "labels", len(rule.labels)) for rule in rules.categories]
    columns += [TableColumn(rule.name, "date", len(rule.feature_names)) for rule in rules.dates]
    return tuple(columns)
