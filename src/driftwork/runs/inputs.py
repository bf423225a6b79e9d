"""Keeping track of the user's files: tables are copied into the run, and code is never."""

import copy
import hashlib
import shutil
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from driftwork.config import catalogue
from driftwork.config.build import input_options
from driftwork.config.compose import Config
from driftwork.config.overrides import assign, require_known
from driftwork.core.errors import InputError
from driftwork.core.options import Input
from driftwork.problems.user_code import split_reference
from driftwork.runs.folder import Folder

IN_MEMORY = "<a function given from Python>"


def inputs_of(config: Config) -> dict[str, tuple[Input, Any]]:
    """The kind and value of each option of the problem that names a file or holds a function."""
    group = catalogue.problem_kind(config["model"]["name"])
    marks = input_options(config, group)
    return {f"{group}.{name}": (mark, config[group][name]) for name, mark in marks.items()}


def file_of(mark: Input, value: Any) -> Path | None:
    if not isinstance(value, str) or value == IN_MEMORY:
        return None
    return split_reference(value)[0] if mark is Input.CODE else Path(value).expanduser()


def storable(config: Config) -> Config:
    """The config as it is written down: with absolute paths, and a mark where a function was."""
    stored = _copy(config)
    for key, (mark, value) in inputs_of(config).items():
        file = file_of(mark, value)
        name = f":{split_reference(value)[1]}" if file and mark is Input.CODE else ""
        assign(stored, key, f"{file.resolve()}{name}" if file else IN_MEMORY)
    return stored


def digests(config: Config) -> dict[str, str]:
    files = {key: file_of(*entry) for key, entry in inputs_of(config).items()}
    return {key: _digest(file) for key, file in files.items() if file and file.is_file()}


def copy_tables(config: Config, folder: Folder) -> None:
    for key, (mark, value) in inputs_of(config).items():
        if mark is Input.TABLE:
            _copy_path(folder, key).parent.mkdir(exist_ok=True)
            shutil.copyfile(Path(value).expanduser(), _copy_path(folder, key))


def reconnect(
    folder: Folder, trust: bool, replacements: Mapping[str, Any]
) -> tuple[Config, list[str]]:
    """A stored config that points at inputs which can be used now, and what has changed in them.

    `replacements` give a function again, or its file's new place; naming one is trusting it.
    """
    config, recorded = folder.config(), folder.record()["files"]
    found = inputs_of(config)
    for key, value in replacements.items():
        require_known(key, [k for k, (mark, _) in found.items() if mark is Input.CODE] or ["trust"])
        assign(config, key, value)
    changes = []
    for key, (mark, value) in inputs_of(config).items():
        file = file_of(mark, value)
        if mark is Input.CODE and key not in replacements:
            _require_permission(key, file, trust)
        if file and file.is_file() and _digest(file) != recorded.get(key):
            keeps = " The run uses its own copy of the original." if mark is Input.TABLE else ""
            changes.append(f"{file} has changed since training.{keeps}")
        if mark is Input.TABLE:
            kept = _copy_path(folder, key)
            if not kept.is_file() or _digest(kept) != recorded.get(key):
                raise InputError(f"{kept}, the run's copy of its table, is missing or has changed.")
            assign(config, key, str(kept))
    return config, changes


def _require_permission(key: str, file: Path | None, trust: bool) -> None:
    if file is None:
        raise InputError(
            "This run was trained on a function given from Python, and needs it again: "
            f"driftwork.load(run, target=function), or {key}=FILE.py:NAME."
        )
    if not trust:
        raise InputError(
            f"This needs to run the Python file {file}. If you trust that file, add trust=true."
        )
    if not file.is_file():
        raise InputError(f"{file}: no such file. If it has moved, add {key}=FILE.py:NAME.")


def _copy(config: Config) -> Config:
    return {key: copy.copy(value) for key, value in config.items()}


def _copy_path(folder: Folder, key: str) -> Path:
    return folder.path / "inputs" / f"{key}.csv"


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
