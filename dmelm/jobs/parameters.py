"""Estimator parameters as a command or a file gives them."""

from collections.abc import Mapping
from typing import Any

from dmelm.errors import InputError
from dmelm.estimators.base import whole_number
from dmelm.kernels.preprocessing.names import hint


def configured(estimator: Any, flags: Mapping[str, Any], assigned: Mapping[str, Any]) -> Any:
    """`estimator` with the flags that were given and then `--set` applied, and checked."""
    # A run keeps its work in its own folder.
    known = [name for name in estimator.get_params() if name != "store"]
    for name in assigned:
        if name not in known:
            raise InputError(
                f"{type(estimator).__name__} has no setting {name!r}; {hint(name, known)}"
            )
    given = {name: value for name, value in flags.items() if value is not None}
    estimator.set_params(**{**given, **assigned})
    # Resuming needs the same randomness again.
    whole_number("random_state", estimator.random_state, least=0)
    estimator._spec()
    return estimator
