"""What `conf/` and the user's `--config-dir` offer. The YAML files are the only registry."""

import contextlib
import contextvars
import functools
from collections.abc import Container, Iterator, Mapping
from pathlib import Path
from typing import Any

import yaml

from driftwork.config.overrides import sweep_hint
from driftwork.core.errors import InputError, nearest
from driftwork.io.shipped import shipped

CONF = shipped("conf")
_parsed = functools.cache(yaml.safe_load)
_own = contextvars.ContextVar[tuple[Path, ...]]("config_dir", default=())
own_folders = _own.get


@contextlib.contextmanager
def searching(folder: str | Path | None) -> Iterator[None]:
    """Meanwhile, the groups in this folder add to the shipped ones."""
    token = _own.set((Path(folder).expanduser().absolute(),) if folder else ())
    try:
        if folder and not any(map(own_options, groups())):
            raise InputError(
                f"--config-dir {folder} has no file such as model/NAME.yaml. A single file of "
                "settings is experiment=FILE.yaml."
            )
        for group in filter(own_options, groups()):
            for name in own_options(group).keys() & options(group):
                raise InputError(f"{group}={name} is shipped. Rename {own_options(group)[name]}.")
        yield
    finally:
        _own.reset(token)


def groups() -> list[str]:
    return sorted(folder.name for folder in CONF.iterdir() if folder.is_dir())


def options(group: str) -> list[str]:
    return sorted(file.stem for file in (CONF / group).glob("*.yaml"))


def own_options(group: str) -> dict[str, Path]:
    return {file.stem: file for each in own_folders() for file in (each / group).glob("*.yaml")}


def names_of(group: str, target: Any) -> list[str]:
    """The shipped options whose `_target_` this is."""
    known = options(group) if "." in str(target) else []
    return [name for name in known if entry(group, name).get("_target_") == target]


@functools.cache
def models() -> dict[str, tuple[str, str]]:
    """The name and the kind of problem of each shipped model, by its class."""
    files = sorted((CONF / "model").rglob("*.yaml"), key=lambda file: (len(file.parts), file))
    entries = [_parsed(file.read_text("utf-8"))["model"] for file in reversed(files)]
    return {each["_target_"]: (each["name"], each["_problem_"]) for each in entries}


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
    if name in [*own_options(group)]:
        return own_options(group)[name].read_text("utf-8")
    if name not in options(group):
        hint = problem_kinds().get(group, {}).get("hint", "")
        hint = sweep_hint(name).strip() or hint
        near = nearest(str(name), [*options(group), *own_options(group)])
        raise InputError(f"There is no {group}={name}. {near} {hint}".rstrip())
    file = variant(name, kind) if group == "model" else name
    return (CONF / group / f"{file}.yaml").read_text("utf-8")


def entry(group: str, name: str, kind: str | None = None) -> dict[str, Any]:
    """One option's own settings, including the keys that start with an underscore."""
    content = _parsed(source(group, name, kind))
    return content.get(group, content)


def description(group: str, name: str, kind: str | None = None) -> str:
    """The file's opening comment."""
    lines = source(group, name, kind).splitlines()
    return next((each[2:] for each in lines if each[:2] == "# " and "@package" not in each), "")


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
    name = config["model"].get("from", config["model"]["name"])
    return name and entry("model", name, problem_kind(config)).get("_task_")


def task_of(config: Mapping[str, Any]) -> str:
    return own_task(config) or problem_kinds()[problem_kind(config)]["_target_"]
