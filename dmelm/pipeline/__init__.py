"""Whole jobs from files to files: run folders, resuming and the report."""
