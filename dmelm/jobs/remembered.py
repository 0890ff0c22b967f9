"""Reading a new input as the fit read its own, where that suits it."""

from collections.abc import Callable, Mapping
from itertools import combinations
from typing import Any

from dmelm.errors import InputError
from dmelm.jobs import settings
from dmelm.jobs.inputs import TABLE_KEYS, OpenInput, open_input
from dmelm.kernels.preprocessing.axes import Axis
from dmelm.model.preprocessing import Rules
from dmelm.storage.inputs.files import find_files
from dmelm.storage.paths import absolute
from dmelm.storage.run_folder import identity_of

_OF_ARRAYS = ("array", "feature_axes")
# The settings that mean something to each format. A model holds its columns and gaps itself.
READING_KEYS = {
    "text": TABLE_KEYS,
    "xlsx": ("array", "decimal", "header", "skip"),
    "parquet": ("decimal",),
    "npy": ("feature_axes",),
    **dict.fromkeys(("zarr", "npz", "hdf5", "mtx"), _OF_ARRAYS),
}


def settings_of_fit(model: str) -> Mapping[str, Any]:
    """Return the input settings of the command that made this run's folder or model."""
    return dict(identity_of(absolute(model)).get("input", {}))


def open_as_fitted(
    given: settings.Input,
    fit: Mapping[str, Any],
    rules: Rules | None = None,
    axes: tuple[Axis, ...] = (),
    check: Callable[[OpenInput], None] = lambda _: None,
) -> OpenInput:
    """Return the input, opened with as many of the `fit`'s settings as let it pass `check`.

    Those in `given` are never replaced. If nothing passes, the error is that of all together.
    """
    files = find_files(given.path)
    keys = [key for key in READING_KEYS[files.format] if key in fit and key not in given.given()]
    if not keys:
        return open_input(given, rules, axes, files)
    sizes = range(len(keys), -1, -1)
    choices = [choice for size in sizes for choice in combinations(keys, size)]
    if rules and all(map(str.isdecimal, rules.columns)):
        # With no header to confirm it, skipping lines could drop rows unseen.
        choices.sort(key=lambda choice: "skip" in choice)
    errors = []
    for choice in choices:
        remembered = {key: fit[key] for key in choice}
        wanted = settings.checked(settings.Input, given.given() | remembered)
        try:
            check(source := open_input(wanted, rules, axes, files))
        except InputError as error:
            errors.append(error)
            continue
        if remembered:
            source.notices.append(f"read as in the fit, with {_as_flags(remembered)}")
        if unused := {key: fit[key] for key in keys if key not in choice}:
            source.notices.append(f"read without the fit's {_as_flags(unused)}")
        return source
    first = {key: fit[key] for key in choices[0]}
    if not first:
        raise errors[0]
    raise InputError(f"{errors[0]} (read as in the fit, with {_as_flags(first)})") from errors[0]


def _as_flags(values: Mapping[str, Any]) -> str:
    def flag(key: str, value: Any) -> str:
        if isinstance(value, bool):
            return f"--{'' if value else 'no-'}{key}"
        text = ",".join(map(str, value)) if isinstance(value, list) else value
        return f"--{key.replace('_', '-')} {text}"

    return " ".join(flag(key, value) for key, value in values.items())
