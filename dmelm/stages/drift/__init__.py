"""Noticing that new rows differ from the training rows: profiling, counting and comparing."""
