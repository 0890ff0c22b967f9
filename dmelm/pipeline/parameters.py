"""Estimator parameters as a command or a file gives them."""

from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any

from dmelm.errors import InputError


def configured(estimator: Any, parameters: Mapping[str, Any]) -> Any:
    """`estimator` with these parameters set. A wrong name gets the nearest right one."""
    # A run keeps its work in its own folder.
    known = [name for name in estimator.get_params() if name != "store"]
    for name in parameters:
        if name not in known:
            nearest = get_close_matches(name, known, n=1)
            hint = f"did you mean {nearest[0]}?" if nearest else f"it has {', '.join(known)}"
            raise InputError(f"{type(estimator).__name__} has no setting {name!r}; {hint}")
    return estimator.set_params(**parameters)
