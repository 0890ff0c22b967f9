"""Reading tables, and learning the rules that turn them into features."""
