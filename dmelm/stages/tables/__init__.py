"""The fit of the model of a table, as passes and tasks."""
