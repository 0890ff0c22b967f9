"""What an embedding is told about the columns of a table."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class TableColumn:
    """One column of a table, which became `width` consecutive features.

    A "number" is one feature, and "labels" are one-hot. The features of a "vector" share one unit,
    as do normalised counts. Those of a "date" are its trend and its cycles.
    """

    name: str
    kind: Literal["number", "labels", "vector", "date"]
    width: int = 1
