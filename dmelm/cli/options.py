"""Typer parameters, derived from the options that `jobs/settings.py` declares."""

from collections.abc import Mapping
from inspect import Parameter
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer

from dmelm.jobs.settings import Settings

Flags = dict[str, Any]


def parameters(settings: type[Settings], fits: bool = True) -> list[Parameter]:
    """Return a parameter for each option; those that prepare a fit only if the command `fits`."""
    derived = []
    for name, option in settings.options().items():
        if option.fit_only and not fits:
            continue
        field = settings.model_fields[name]
        kind, flag = _flag_type(field.annotation), "--" + name.removeprefix("as_").replace("_", "-")
        default = None if field.default in ((), {}) else field.default
        # A switch whose default is "find out" needs a spelling for each answer.
        flag += f"/--no-{flag[2:]}" if kind is bool and default is None else ""
        shown: Flags = {"help": option.help, "metavar": option.metavar}
        info = (
            typer.Argument(**shown)
            if option.positional
            else typer.Option(flag, rich_help_panel=settings.panel, **shown)
        )
        default = Parameter.empty if option.required or field.is_required() else default
        derived.append(
            Parameter(
                name, Parameter.KEYWORD_ONLY, default=default, annotation=Annotated[kind, info]
            )
        )
    return derived


def values(settings: type[Settings], flags: Mapping[str, Any]) -> Flags:
    """Return the parsed values of the options of `settings` that are among the given flags."""
    parsed = {
        name: option.parse(flags[name])
        for name, option in settings.options().items()
        if flags.get(name) is not None
    }
    return {name: value for name, value in parsed.items() if value is not None}


def _flag_type(annotation: Any) -> Any:
    """Return the type that typer reads. Whatever is not simple stays text, for pydantic."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin in (Annotated, Union, UnionType):
        members = arguments[:1] if origin is Annotated else set(arguments) - {NoneType}
        return _flag_type(*members) if len(members) == 1 else str
    if origin is dict or arguments == (str, ...):
        return list[str]
    return annotation if annotation in (bool, int, float) else str
