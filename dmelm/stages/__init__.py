"""Passes over row blocks and independent tasks, as dask graphs."""
