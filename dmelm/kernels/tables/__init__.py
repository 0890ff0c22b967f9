"""The mathematics of a table's model: its variables, the additive layer and the experts."""
