"""The limits on an embedding's sizes, and the errors for settings that pass them."""

from dmelm.errors import InputError
from dmelm.kernels.embedding.eigensolver import too_large

# The metric fit solves for a matrix of (m + 5)^2 / 2 entries.
MAX_COMPONENTS = 64
# One task holds a layout's graph.
MIN_LANDMARKS, MAX_LANDMARKS = 100, 10_000_000
# Past this many, one alignment takes seconds, so only one is tried and its patches are shared out.
MANY_LANDMARKS = 5000


def check_memory(n_rows: int, n_components: int, n_neighbors: int, memory: float) -> None:
    """Refuse an exact LTSA whose patches and alignment matrix alone would not fit."""
    size = n_neighbors + 1
    needed = n_rows * size * (16 * (n_components + 1) + 150)
    if needed > memory:
        raise too_large(n_rows, needed, memory)


def check_sizes(
    n_rows: int, n_columns: int, n_components: int, n_neighbors: int | None, rows: str = "rows"
) -> None:
    """Refuse what cannot be embedded. `rows` says in the message what was counted."""
    if n_rows <= n_components + 1 and (n_neighbors is None or n_rows <= n_components):
        raise InputError(
            f"{n_components} dimensions need at least {n_components + 2} {rows}, "
            f"but n_samples={n_rows}"
        )
    if n_components > n_columns:
        raise InputError(
            f"n_components={n_components} exceeds the input's columns, n_features={n_columns}; "
            f"use at most {n_columns}"
        )
    if n_components > MAX_COMPONENTS:
        raise InputError(f"n_components={n_components} is past the limit of {MAX_COMPONENTS}")
    if n_neighbors is not None and n_neighbors <= n_components:
        raise InputError(
            f"n_neighbors={n_neighbors} cannot span {n_components} dimensions; "
            f"use at least {n_components + 1}"
        )
    if n_neighbors is not None and n_neighbors >= n_rows:
        raise InputError(
            f"n_neighbors={n_neighbors} is too many for {n_rows} {rows}; use at most {n_rows - 1}"
        )
