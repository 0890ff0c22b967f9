"""The record of how an embedding was found. A run keeps it, and a stored model does not."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from dmelm.kernels.embedding.candidates import Candidate
from dmelm.kernels.embedding.diagnostics import Diagnostics
from dmelm.kernels.embedding.dimension import Dimension
from dmelm.stages.embedding.plan import Plan, Trial


@dataclass(frozen=True)
class Search:
    """The plan, its candidates, the chosen one with its trial, and the checks of the result.

    `map_error` and `map_settings` are those of the `Forward` map. `caption` says what distances in
    the picture mean.
    """

    plan: Plan
    candidates: tuple[Candidate, ...]
    chosen: Candidate
    trial: Trial
    dimension: Dimension
    map_error: float
    map_settings: Mapping[str, Any]
    diagnostics: Diagnostics
    warnings: tuple[str, ...]
    caption: str
