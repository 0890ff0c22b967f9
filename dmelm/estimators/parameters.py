"""Checking the estimators' parameters, with an error that gives the rule and the value."""

from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from sklearn.utils import check_random_state

from dmelm.errors import InputError
from dmelm.kernels.moments import MAX_HIDDEN

USUAL_MEMBERS, MAX_MEMBERS = 4, 1000


def resolve_seed(random_state: Any) -> int:
    """Return one integer from which all of a fit's randomness follows."""
    if isinstance(random_state, Integral):
        return whole_number("random_state", random_state, least=0)
    if random_state is None or isinstance(random_state, np.random.RandomState):
        return int(check_random_state(random_state).randint(2**31))
    raise InputError(f"random_state={random_state!r} must be a whole number, a RandomState or None")


def whole_number(name: str, value: Any, least: int, *, or_else: str = "") -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise InputError(f"{name}={value!r} must be a whole number of at least {least}{or_else}")
    return int(value)


def auto_or_whole(name: str, value: Any, least: int) -> int | None:
    """Return the checked value, or None for "auto"."""
    return None if value == "auto" else whole_number(name, value, least, or_else=', or "auto"')


def auto_or_number(name: str, value: Any) -> float | None:
    """Return the checked value, or None for "auto"."""
    if value == "auto":
        return None
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 <= float(value) < np.inf:
        raise InputError(f'{name}={value!r} must be a number of at least 0, or "auto"')
    return float(value)


def one_of(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise InputError(f"{name}={value!r} must be one of {', '.join(map(repr, choices))}")
    return value


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise InputError(f"{name}={value!r} must be True or False")
    return bool(value)


def auto_or_flag(name: str, value: Any) -> bool | None:
    """Return the checked value, or None for "auto"."""
    if isinstance(value, bool | np.bool_):
        return bool(value)
    if not (isinstance(value, str) and value == "auto"):
        raise InputError(f'{name}={value!r} must be True, False or "auto"')
    return None


def tile_precision(dtype: Any) -> str:
    """Return the hidden tiles' precision. "auto" is float64, which rounds alike anywhere."""
    name = dtype if isinstance(dtype, str) else np.dtype(dtype).name
    return "float64" if one_of("dtype", name, ("auto", "float32", "float64")) == "auto" else name


def hidden_units(n_hidden: Any) -> int | None:
    """Return the checked value, or None for "auto"."""
    count = auto_or_whole("n_hidden", n_hidden, least=1)
    if count is not None and count > MAX_HIDDEN:
        raise InputError(
            f"n_hidden={count:,} needs {8 * count**2 / 1e9:,.0f} GB for each square matrix of the "
            f"solve; use at most {MAX_HIDDEN:,}"
        )
    return count


def ensemble_size(n_members: Any) -> int:
    count = auto_or_whole("n_members", n_members, least=1) or USUAL_MEMBERS
    if count > MAX_MEMBERS:
        raise InputError(
            f"n_members={count:,} would fit and store that many networks; "
            f"use at most {MAX_MEMBERS:,}"
        )
    return count
