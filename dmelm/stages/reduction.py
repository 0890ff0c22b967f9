"""Combining the results of many tasks."""

from collections.abc import Callable, Sequence
from typing import Any

from dask.delayed import Delayed

from dmelm.stages.running import task

FAN_IN = 4


def total(first: Any, *others: Any) -> Any:
    """The parts added from left to right."""
    return sum(others, start=first)


def tree_reduce(leaves: Sequence[Delayed], combine: Callable[..., Any] = total) -> Delayed:
    """Combine in a fixed tree over positions, so that the sums round alike in every run."""
    while len(leaves) > 1:
        leaves = [
            task(combine, *leaves[first : first + FAN_IN])
            for first in range(0, len(leaves), FAN_IN)
        ]
    return leaves[0]
