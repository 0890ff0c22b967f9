"""The fit of an embedding, as passes and tasks."""
