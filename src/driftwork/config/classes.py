"""A user's own class as the choice of a group: a model, optimiser, scheduler, callback or logger.

Its settings name it as `class`. A model's also have `from`, the shipped model that it extends. No
argument can have either name. The arguments of any other class are its `kwargs`.
"""

import importlib.util
import inspect
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from driftwork.config import catalogue
from driftwork.config.checks import options_of
from driftwork.core.errors import InputError
from driftwork.problems.user_code import describe, load_callable

# The groups that only training needs. Each callback is a group `callbacks.NAME`.
TRAINING = ("optimizer", "scheduler", "callbacks", "logger")
UNSET = object()
_PLAIN = bool | int | float | str | list | None


def is_class(group: str, choice: Any) -> bool:
    """Whether the choice is FILE.py:NAME, MODULE.NAME or an object, and not a YAML file's name."""
    named = isinstance(choice, str) and not {".", ":"} & set(choice)
    return group in ("model", *TRAINING) and not named and not isinstance(choice, list | bool)


def is_own(config: Mapping[str, Any], group: str) -> bool:
    return group.partition(".")[0] in ("model", *TRAINING) and "class" in config[group]


def is_file(reference: Any) -> bool:
    """Whether it is anything but MODULE:NAME."""
    return not isinstance(reference, str) or ".py:" in reference or ":" not in reference


def reference_to(choice: Any) -> Any:
    """MODULE.NAME as FILE.py:NAME if that is here or beside a config folder, else MODULE:NAME."""
    if not isinstance(choice, str):
        return choice
    module, _, name = choice.rpartition(":" if ":" in choice else ".")
    if name == "py":
        raise InputError(f"Name a class in that file: {choice}:NAME.")
    file = module if module.endswith(".py") else module.replace(".", "/") + ".py"
    places = [Path(), *(each for own in catalogue.own_folders() for each in (own, own.parent))]
    found = next((each / file for each in places if (each / file).is_file()), module)
    return f"{found}:{name}"


def name_of(reference: Any) -> str:
    if isinstance(reference, str):
        return reference.rpartition(":")[2]
    return getattr(reference, "__name__", type(reference).__name__)


def load(reference: Any) -> Any:
    if not isinstance(reference, str):
        return reference
    module, _, name = reference.rpartition(":")
    if is_file(reference):
        file = Path(module).expanduser().resolve()
        root = next(each for each in file.parents if not (each / "__init__.py").exists())
        if root == file.parent or not file.is_file():
            return load_callable(reference)
        # A package's file may have relative imports.
        sys.path += [str(root)] * (str(root) not in sys.path)
        module = ".".join(file.relative_to(root).with_suffix("").parts)
        found = importlib.util.find_spec(module.partition(".")[0])
        if not (found and found.origin and Path(found.origin).resolve().is_relative_to(root)):
            return load_callable(reference)
    try:
        return getattr(importlib.import_module(module), name)
    except Exception as error:
        raise InputError(f"Cannot import {name} from {module}: {describe(error)}") from error


def model_class(reference: Any) -> type:
    from driftwork.core.method import Method

    found = load(reference)
    if not (isinstance(found, type) and issubclass(found, Method)):
        raise InputError(
            f"model={name_of(reference)} must be a class that extends one of driftwork's methods, "
            "or its Learner, Solver or Agent."
        )
    for hook in filter(vars(found).get, ("training_step", "configure_optimizers")):
        raise InputError(
            f"{hook} is a hook of driftwork.LearnerModule, and {found.__name__}'s would never be "
            "called. A method overrides loss and optimiser."
        )
    if inspect.isabstract(found):
        missing = ", ".join(sorted(found.__abstractmethods__))
        raise InputError(f"model={name_of(reference)} must define {missing}.")
    return found


def shipped_base(model: type) -> tuple[str | None, str | None]:
    """The name of the nearest shipped model among its bases, and that one's kind of problem."""
    found = (catalogue.models().get(f"{each.__module__}.{each.__name__}") for each in model.__mro__)
    return next(filter(None, found), (None, None))


def model_options(model: type, base: type | None, inherited: dict[str, Any]) -> dict[str, Any]:
    """Its arguments' defaults; where one is as in `base`, that model's setting."""
    before, options = options_of(base) if base else {}, {}
    # A user's constructor may set those that it passes on, so these wait to be asked for.
    shipped = inspect.getattr_static(model, "__init__").__module__.startswith("driftwork.")
    named = options_of(model) if shipped else inspect.signature(model).parameters
    for name, parameter in options_of(model).items():
        default = (
            [*parameter.default] if isinstance(parameter.default, tuple) else parameter.default
        )
        if name in before and before[name].default == parameter.default:
            if name not in inherited:
                continue
            options[name] = (
                inherited[name] if name in named or inherited[name] != default else UNSET
            )
        elif name != "steps" and (default is parameter.empty or isinstance(default, _PLAIN)):
            options[name] = "???" if default is parameter.empty else default
    return options
