"""From a config's names and options to objects."""

import functools
import typing
from typing import Any

from hydra.utils import get_object

from driftwork.config import catalogue, classes
from driftwork.config.checks import checked, convert, option_types
from driftwork.config.compose import Config
from driftwork.core.options import Input


def class_of(config: Config, group: str) -> Any:
    """A user's `class` is imported, so a stored config must have been trusted before this."""
    if not classes.is_own(config, group):
        return _shipped_class(config, group, config[group]["name"])
    return (classes.model_class if group == "model" else classes.load)(config[group]["class"])


def factory(config: Config, group: str) -> "functools.partial[Any]":
    """The group's class with its checked options bound; they are also written back to `config`."""
    if (taker := class_of(config, group)) is None or not callable(taker):
        return functools.partial(lambda *_: taker)
    if classes.is_own(config, group) and group != "model":
        return functools.partial(taker, **config[group]["kwargs"] or {})
    options = {k: v for k, v in config[group].items() if k not in ("name", "class", "from")}
    config[group] |= (options := checked(taker, options, f"{group}."))
    if "steps" in option_types(taker) and config["steps"] is not None:
        options["steps"] = convert(config["steps"], int, "steps")
    return functools.partial(taker, **options)


def input_options(config: Config, group: str) -> dict[str, Input]:
    """The group's options that name a user's file and are set. None is imported to find them."""
    settings, found = config[group], {}
    if classes.is_own(config, group):
        found["class"] = Input.CODE if classes.is_file(settings["class"]) else Input.MODULE
    taker = _shipped_class(config, group, settings.get("from") if found else settings["name"])
    return found | {
        name: mark
        for name, annotation in (option_types(taker) if taker else {}).items()
        for mark in typing.get_args(annotation)
        if isinstance(mark, Input) and settings.get(name) is not None
        if mark is not Input.MODULE or ":" in str(settings[name])
    }


def training_groups(config: Config) -> list[str]:
    return [group for group in config if group.partition(".")[0] in classes.TRAINING]


def _shipped_class(config: Config, group: str, name: str | None) -> Any:
    kind = catalogue.problem_kind(config)
    path = name and catalogue.entry(group.partition(".")[0], name, kind).get("_target_")
    return get_object(path) if path else None
