"""Settings from the user's own YAML files, which become overrides and are checked as those are."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from driftwork.config import catalogue
from driftwork.config.classes import is_class
from driftwork.core.errors import InputError

_SUFFIXES = (".yaml", ".yml")


def with_file(overrides: Mapping[str, Any]) -> dict[str, Any]:
    """Read `experiment=FILE.yaml`. A path cannot hide behind a shipped name."""
    name = overrides.get("experiment")
    if not isinstance(name, str | os.PathLike) or Path(name).suffix.lower() not in _SUFFIXES:
        return dict(overrides)
    try:
        content = yaml.safe_load(Path(name).expanduser().read_bytes())
    except OSError as error:
        raise InputError(f"experiment={name}: {error.strerror}.") from error
    except yaml.YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        raise InputError(
            f"{name} is not YAML{f' (line {mark.line + 1})' if mark else ''}."
        ) from error
    if not isinstance(content, dict):
        raise InputError(f"{name} should hold settings, such as `model: pis` and `steps: 100`.")
    return on_top_of(content, {k: v for k, v in overrides.items() if k != "experiment"})


def on_top_of(config: Mapping[str, Any], overrides: Mapping[str, Any]) -> dict[str, Any]:
    """`config` as overrides, and then these. Another choice for a group drops its options."""
    settings: dict[str, Any] = {}
    for key, value in config.items():
        if not isinstance(value, Mapping):
            settings[str(key)] = value
        elif overrides.get(key, value.get("name")) == value.get("name") or not _chooses(value):
            settings |= _group(key, value)
    return settings | {k: v for k, v in overrides.items() if f"{k}.name" not in settings}


def _chooses(options: Mapping[str, Any]) -> bool:
    return bool({"name", "class", "_target_"} & options.keys())


def _group(key: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """A group's choice, under its own key, and its options. `_target_` may name any class."""
    group, name = key.partition(".")[0], options.get("name")
    if key == "callbacks" and not _chooses(options):
        return on_top_of({f"{key}.{name}": each for name, each in options.items()}, {})
    if (
        key == "logger"
        and len(options) == 1
        and isinstance(inner := next(iter(options.values())), Mapping)
    ):
        return _group(key, inner)
    settings = {
        f"{key}.{option}": value
        for option, value in options.items()
        if option not in ("name", "class", "from") and not str(option).startswith("_")
    }
    choice = options.get("class") or options.get("_target_") or name
    if shipped := catalogue.names_of(group, choice):
        choice = name if name in shipped else shipped[0]
    elif name and choice != name and is_class(group, choice):
        settings[f"{key}.name"] = name
    return {key: choice} | settings if choice else settings
