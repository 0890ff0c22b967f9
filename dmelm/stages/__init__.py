"""What each fit does, as passes over row blocks and independent tasks."""
