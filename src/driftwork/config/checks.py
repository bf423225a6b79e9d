"""Checking options against the annotations of whatever takes them."""

import contextlib
import inspect
import math
import os
import typing
from collections.abc import Callable, Mapping
from typing import Any

import pydantic

from driftwork.config.overrides import require_known, sweep_hint, typed
from driftwork.core.errors import InputError, nearest

_ANY_CLASS = pydantic.ConfigDict(arbitrary_types_allowed=True)


def option_types(taker: Callable[..., Any]) -> dict[str, Any]:
    return {name: each.annotation for name, each in options_of(taker).items()}


def options_of(taker: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """The keyword-only parameters. A class that takes `**shared` has those of its base, too.

    In a user's method, any after the problem is an option, and its default may give its type.
    """
    found: dict[str, inspect.Parameter] = {}
    for owner in [c for c in getattr(taker, "__mro__", []) if "__init__" in vars(c)][:-1] or [
        taker
    ]:
        parameters = [*inspect.signature(owner, eval_str=True).parameters.values()]
        shipped = owner.__module__.startswith("driftwork.")
        kinds = [
            inspect.Parameter.KEYWORD_ONLY,
            *[inspect.Parameter.POSITIONAL_OR_KEYWORD] * (not shipped),
        ]
        own = [each for each in parameters[0 if shipped else 1 :] if each.kind in kinds]
        found = {each.name: each.replace(annotation=_type_of(each)) for each in own} | found
        if not any(each.kind is each.VAR_KEYWORD for each in parameters):
            break
    return found


def _type_of(parameter: inspect.Parameter) -> Any:
    if parameter.annotation is not parameter.empty:
        return parameter.annotation
    kind = type(parameter.default)
    # A default of 1 may stand for any number.
    return int | float if kind is int else kind if kind in (bool, float, str) else Any


def checked(
    taker: Callable[..., Any], options: Mapping[str, Any], prefix: str = ""
) -> dict[str, Any]:
    """`options`, converted to the types that `taker` declares."""
    types = option_types(taker)
    for key in options:
        require_known(prefix + key, [prefix + name for name in types])
    for name, parameter in options_of(taker).items():
        if name not in options and parameter.default is parameter.empty:
            raise InputError(f"{prefix}{name}= is needed.")
    return {key: convert(value, types[key], prefix + key) for key, value in options.items()}


def convert(value: Any, annotation: Any, key: str) -> Any:
    value = os.fspath(value) if isinstance(value, os.PathLike) else value
    value = value.tolist() if hasattr(value, "tolist") else value
    if annotation is Any:
        return typed(value)
    adapter = pydantic.TypeAdapter(annotation, config=_ANY_CLASS)
    try:
        result = adapter.validate_python(value)
    except pydantic.ValidationError as error:
        # A count may be written 1e6, a choice may be a number, and one name is a list of one.
        for other in (float, lambda text: [text + ""]):
            with contextlib.suppress(ValueError, TypeError):
                if _is_number(result := adapter.validate_python(other(value)), annotation):
                    return result
        hint = sweep_hint(value)
        raise InputError(f"{key}={value}: {_reason(value, annotation, error)}{hint}") from error
    if not _is_number(result, annotation):
        raise InputError(f"{key}={value}: it should be a finite number.")
    return result


def _is_number(value: Any, annotation: Any) -> bool:
    """False for NaN, and for an infinity anywhere but in a bound, which is what may be null."""
    if isinstance(value, list):
        return all(_is_number(each, annotation) for each in value)
    if not isinstance(value, float):
        return True
    return math.isfinite(value) or (math.isinf(value) and "float | None" in str(annotation))


def _reason(value: Any, annotation: Any, error: pydantic.ValidationError) -> str:
    if typing.get_origin(annotation) is typing.Literal:
        return "not a choice. " + nearest(str(value), map(str, typing.get_args(annotation)))
    # Of a union's complaints, the deepest is about the branch that came nearest to fitting.
    deepest = max(error.errors(), key=lambda each: len(each["loc"]))
    return deepest["msg"].replace("Input should", "it should") + "."
