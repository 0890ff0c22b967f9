"""What an embedding is told about the columns of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class FeatureGroup:
    """One column of a table, which became `width` consecutive features.

    A "number" is one feature, and "labels" are one-hot. The features of a "vector" share one unit,
    and those of a "date" are its trend and its cycles. A "matrix" stands for many columns that are
    known to share a unit, such as normalised counts.
    """

    name: str
    kind: Literal["number", "labels", "vector", "date", "matrix"]
    width: int = 1


def column_name(columns: Sequence[FeatureGroup] | None, feature: int) -> str | int:
    """Return the name of the column that a feature came from, or else the feature's position."""
    end = 0
    for column in columns or ():
        end += column.width
        if feature < end:
            return feature if column.kind == "matrix" else column.name
    return feature
