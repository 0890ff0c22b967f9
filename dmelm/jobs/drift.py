"""Drift in the summary of a command that uses a stored model."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import Any

from dmelm.stages.drift.comparing import Change, notices_of


def add_drift(summary: dict[str, Any], changes: Sequence[Change]) -> None:
    """Add the changes to a summary: as notices, and all of them as records under `drift`."""
    summary["notices"] += notices_of(changes)
    summary["drift"] = [asdict(change) for change in changes]
