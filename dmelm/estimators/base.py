"""What all estimators share: checking inputs and parameters, and holding one fitted record."""

from collections.abc import Callable, Collection, Sequence
from numbers import Integral, Real
from typing import Any, Generic, TypeVar, cast

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from dmelm.engine.rows import is_lazy
from dmelm.errors import InputError
from dmelm.kernels.moments import MAX_HIDDEN
from dmelm.kernels.preprocessing.axes import Axis

State = TypeVar("State")
Value = TypeVar("Value")

USUAL_MEMBERS, MAX_MEMBERS = 4, 1000


class Estimator(BaseEstimator, Generic[State]):
    """An estimator whose whole fitted state is one frozen record, which `save` stores."""

    _state: State

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_state")

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    @property
    def _fitted(self) -> State:
        check_is_fitted(self)
        return self._state

    def _validated(self, X: Any, *, reset: bool) -> Any:
        """Return `X` as a NumPy or sparse array, or as it is if lazy. Blocks are checked later."""
        if not is_lazy(X):
            values = validate_data(
                self, X, reset=reset, accept_sparse="csr", ensure_all_finite=False
            )
            return np.ma.array(values, mask=X.mask) if isinstance(X, np.ma.MaskedArray) else values
        if X.ndim != 2:
            raise InputError(
                f"the input has shape {X.shape}, but must have two dimensions, one sample a row"
            )
        validate_data(self, _columns_only(X), reset=reset, skip_check_array=True)
        return X


class Fitted(Generic[Value]):
    """A fitted attribute, which `read` takes from the estimator's record."""

    def __init__(self, read: Callable[[Any], Value]) -> None:
        self.read = read

    def __get__(self, estimator: Any, owner: type) -> Value:
        return cast(Value, self) if estimator is None else self.read(estimator._fitted)


def fitted_record(estimator: Estimator[State]) -> State:
    """Return the record that holds all that a fit has learnt."""
    return estimator._fitted


def set_fitted_record(
    estimator: Estimator[State],
    record: State,
    n_features: int | None,
    names: Sequence[str] | None = None,
) -> None:
    """Make `estimator` a fitted one, for inputs with this many columns of these names."""
    estimator._state, estimator.n_features_in_ = record, n_features
    if names is not None:
        estimator.feature_names_in_ = np.array(names, object)


def feature_axes(estimator: Any) -> tuple[Axis, ...]:
    """Return the named axes of the array that a command fitted it on. A new fit forgets them."""
    state, axes = getattr(estimator, "_axes", (None, ()))
    return axes if state is getattr(estimator, "_state", None) else ()


def set_feature_axes(estimator: Any, axes: tuple[Axis, ...]) -> None:
    if axes:
        estimator._axes = (estimator._state, axes)


def _columns_only(lazy: Any) -> Any:
    """Return an empty input with the columns of a lazy one, which scikit-learn would load."""
    if hasattr(lazy, "columns"):
        import pandas as pd

        return pd.DataFrame(columns=lazy.columns)
    return np.empty((0, int(lazy.shape[1])))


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
