"""The fit of a regressor or a classifier, as passes and tasks."""
