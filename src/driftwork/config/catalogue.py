"""What `conf/` offers. The YAML files are the only registry."""

from typing import Any

import yaml

from driftwork.core.errors import InputError, nearest
from driftwork.core.shipped import shipped

CONF = shipped("conf")


def groups() -> list[str]:
    return sorted(folder.name for folder in CONF.iterdir() if folder.is_dir())


def options(group: str) -> list[str]:
    return sorted(file.stem for file in (CONF / group).glob("*.yaml"))


def problem_kinds() -> dict[str, dict[str, str]]:
    return yaml.safe_load((CONF / "problems.yaml").read_text("utf-8"))


def source(group: str, name: str) -> str:
    """The text of one option's file."""
    if name not in options(group):
        raise InputError(f"There is no {group}={name}. {nearest(str(name), options(group))}")
    return (CONF / group / f"{name}.yaml").read_text("utf-8")


def entry(group: str, name: str) -> dict[str, Any]:
    """One option's own settings, including the keys that start with an underscore."""
    content = yaml.safe_load(source(group, name))
    return content.get(group, content)


def description(group: str, name: str) -> str:
    """The file's opening comment."""
    return next(line[2:] for line in source(group, name).splitlines() if "@package" not in line)


def problem_kind(model: str) -> str:
    """The group that holds the problems of this model, such as `target`."""
    return entry("model", model)["_problem_"]
