"""Inputs in files: described from their headers, and read in the task that needs their rows."""
