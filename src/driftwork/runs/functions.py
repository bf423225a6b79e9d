"""Telling whether a function that is given from Python has been defined anew."""

import contextlib
import dis
import functools
import hashlib
import inspect
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from torch import Tensor

from driftwork.problems.opened_files import is_users

# Of each array or tuple.
_VALUES = 10_000


def digests_of(function: Any) -> dict[str, str]:
    """Of the bytecode of the user's functions that it holds or calls, and of the numbers they use.

    Text is left out, since it may be a secret; so are lists and dictionaries, which keep logs.
    """
    code, values = hashlib.sha256(), hashlib.sha256()
    for each in _reachable(function, {}):
        if isinstance(each, CodeType):
            numbers = [c for c in each.co_consts if isinstance(c, int | float | tuple)]
            code.update(each.co_code + repr((each.co_names, numbers)).encode())
        elif isinstance(each, int | float | np.number):
            values.update(repr(each).encode())
        elif isinstance(each, np.ndarray | Tensor):
            values.update(repr(each.reshape(-1)[:_VALUES].tolist()).encode())
    return {"code": code.hexdigest(), "values": values.hexdigest()}


def _reachable(thing: Any, seen: dict[int, Any]) -> Iterator[Any]:
    yield thing
    if id(thing) not in seen:
        seen[id(thing)] = thing
        for part in _parts(thing):
            yield from _reachable(part, seen)


def _parts(thing: Any) -> list[Any]:
    if isinstance(thing, CodeType):
        return [each for each in thing.co_consts if isinstance(each, CodeType)]
    if isinstance(thing, FunctionType):
        return _used_by(thing) if is_users(thing.__code__.co_filename) else []
    if isinstance(thing, tuple):
        return [*thing[:_VALUES]]
    if isinstance(thing, functools.partial):
        return [thing.func, *thing.args, *thing.keywords.values()]
    if inspect.ismethod(thing):
        return [thing.__func__, thing.__self__]
    if inspect.isclass(thing):
        return [*filter(inspect.isfunction, vars(thing).values())]
    # An object's other attributes may count its calls.
    held = getattr(thing, "__dict__", {}).values()
    return [type(thing), *filter(callable, held)] if callable(thing) else []


def _used_by(function: FunctionType) -> list[Any]:
    """Its code, its defaults, and the variables from outside it that it reads and never sets."""
    codes = [*_reachable(function.__code__, {})]
    steps = [step for code in codes for step in dis.get_instructions(code)]
    written = {step.argval for step in steps if step.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    names = sorted({name for code in codes for name in code.co_names} - written)
    used = [function.__globals__[name] for name in names if name in function.__globals__]
    for name, cell in zip(function.__code__.co_freevars, function.__closure__ or (), strict=True):
        with contextlib.suppress(ValueError):  # the variable has no value yet
            used += [cell.cell_contents] * (name not in written)
    for module in [each for each in used if isinstance(each, ModuleType)]:
        if (file := vars(module).get("__file__")) and is_users(file):
            used += [vars(module)[name] for name in names if name in vars(module)]
    return [
        function.__code__,
        function.__defaults__,
        *(function.__kwdefaults__ or {}).values(),
        *used,
    ]
