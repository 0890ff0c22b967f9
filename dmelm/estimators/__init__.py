"""Thin scikit-learn classes: parameters in, stages called, fitted state kept."""
