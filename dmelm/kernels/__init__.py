"""The mathematics: NumPy and SciPy arrays in, arrays and frozen dataclasses out."""
