"""From a config's names and options to objects."""

import functools
import typing
from collections.abc import Callable
from typing import Any

from hydra.utils import get_class

from driftwork.config import catalogue
from driftwork.config.checks import checked, option_types
from driftwork.config.compose import Config
from driftwork.core.options import Input


def class_of(config: Config, group: str) -> type | None:
    # Always from the package's own YAML: a stored config can name an option, but never a class.
    kind = catalogue.problem_kind(config)
    path = catalogue.entry(group, config[group]["name"], kind).get("_target_")
    return get_class(path) if path else None


def factory(config: Config, group: str) -> Callable[..., Any]:
    """The group's class with its checked options bound; they are also written back to `config`."""
    taker = class_of(config, group)
    if taker is None:
        return lambda *_: None
    options = {key: value for key, value in config[group].items() if key != "name"}
    config[group] |= (options := checked(taker, options, f"{group}."))
    if "steps" in option_types(taker) and config["steps"] is not None:
        options["steps"] = config["steps"]
    return functools.partial(taker, **options)


def input_options(config: Config, group: str) -> dict[str, Input]:
    """The group's options that name a user's file and are set."""
    taker = class_of(config, group)
    return {
        name: mark
        for name, annotation in (option_types(taker) if taker else {}).items()
        for mark in typing.get_args(annotation)
        if isinstance(mark, Input) and config[group].get(name) is not None
        if mark is not Input.MODULE or ":" in str(config[group][name])
    }
