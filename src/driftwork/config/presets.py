"""`experiment=FILE.yaml`: the user's own settings, which are checked as overrides are."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import yaml

from driftwork.config.overrides import flatten
from driftwork.core.errors import InputError

_SUFFIXES = (".yaml", ".yml")


def with_file(overrides: Mapping[str, Any]) -> Mapping[str, Any]:
    """The overrides on top of the file's settings. A path cannot hide behind a shipped name."""
    name = overrides.get("experiment")
    if not isinstance(name, str | os.PathLike) or Path(name).suffix.lower() not in _SUFFIXES:
        return overrides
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
    settings = {str(key).removesuffix(".name"): value for key, value in flatten(content)}
    # The options of a choice that is overridden are not those of the new one.
    replaced = tuple(
        f"{key}." for key, value in settings.items() if overrides.get(key, value) != value
    )
    kept = {key: value for key, value in settings.items() if not key.startswith(replaced)}
    return kept | {key: value for key, value in overrides.items() if key != "experiment"}
