"""What `conf/` offers. The YAML files are the only registry."""

import functools
from collections.abc import Container, Mapping
from typing import Any

import yaml

from driftwork.config.overrides import sweep_hint
from driftwork.core.errors import InputError, nearest
from driftwork.io.shipped import shipped

CONF = shipped("conf")
_parsed = functools.cache(yaml.safe_load)


def groups() -> list[str]:
    return sorted(folder.name for folder in CONF.iterdir() if folder.is_dir())


def options(group: str) -> list[str]:
    return sorted(file.stem for file in (CONF / group).glob("*.yaml"))


@functools.cache
def problem_kinds() -> dict[str, dict[str, Any]]:
    return yaml.safe_load((CONF / "problems.yaml").read_text("utf-8"))


def variant(model: str, kind: str | None) -> str:
    """A model that also works on a second kind of problem has a file in that kind's subfolder."""
    return (
        f"{kind}/{model}" if kind and (CONF / "model" / kind / f"{model}.yaml").exists() else model
    )


def source(group: str, name: str, kind: str | None = None) -> str:
    """The text of one option's file."""
    if name not in options(group):
        hint = problem_kinds().get(group, {}).get("hint", "")
        hint = sweep_hint(name).strip() or hint
        raise InputError(
            f"There is no {group}={name}. {nearest(str(name), options(group))} {hint}".rstrip()
        )
    file = variant(name, kind) if group == "model" else name
    return (CONF / group / f"{file}.yaml").read_text("utf-8")


def entry(group: str, name: str, kind: str | None = None) -> dict[str, Any]:
    """One option's own settings, including the keys that start with an underscore."""
    content = _parsed(source(group, name, kind))
    return content.get(group, content)


def description(group: str, name: str, kind: str | None = None) -> str:
    """The file's opening comment."""
    lines = source(group, name, kind).splitlines()
    return next(line[2:] for line in lines if "@package" not in line)


def works_on(model: str, kind: str) -> bool:
    return entry("model", model, kind)["_problem_"] == kind


def problem_kind(settings: Container[str]) -> str:
    """The group that holds the problem of a config or a summary, such as `target`."""
    return next((kind for kind in problem_kinds() if kind in settings), "target")


def problem_groups(settings: Container[str]) -> list[str]:
    """That group, and any that its kind takes beside it."""
    kind = problem_kind(settings)
    return [kind, *problem_kinds()[kind].get("beside", {})]


def own_task(config: Mapping[str, Any]) -> str | None:
    """A model that does not use its problem as the others do names a class of its own for it."""
    return entry("model", config["model"]["name"], problem_kind(config)).get("_task_")


def task_of(config: Mapping[str, Any]) -> str:
    return own_task(config) or problem_kinds()[problem_kind(config)]["_target_"]
