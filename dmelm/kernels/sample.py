"""Rows drawn from the input, for any kind of fit."""

from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from dmelm.kernels.arrays import Array, stacked


@dataclass(frozen=True)
class Sample:
    """Rows exactly as the input holds them, their positions in it, and what came with them.

    `rows` is an array or an Arrow table. Rows with the highest `split_keys` are held out.
    """

    rows: Any
    positions: Array
    targets: Any = None
    weights: Any = None
    split_keys: Any = None

    def take(self, positions: Array) -> "Sample":
        """Return the rows at any of these sorted `positions`, from a sample of consecutive rows."""
        start = self.positions[0]
        first, last = np.searchsorted(positions, [start, start + len(self.positions)])
        return Sample(*(_take(column, positions[first:last] - start) for column in self.columns))

    @property
    def columns(self) -> list[Any]:
        return [getattr(self, field.name) for field in fields(self)]


def join_samples(*parts: Sample) -> Sample:
    return Sample(*map(_join, zip(*(part.columns for part in parts), strict=True)))


def _take(column: Any, index: Array) -> Any:
    if column is None:
        return None
    return column.take(index) if hasattr(column, "schema") else column[index]


def _join(parts: tuple[Any, ...]) -> Any:
    if hasattr(parts[0], "schema"):
        import pyarrow as pa

        return pa.concat_tables(parts, promote_options="permissive")
    return None if parts[0] is None else stacked(list(parts))
