"""Keeping track of the user's files: small tables and teachers are copied into the run."""

import copy
import hashlib
import shutil
from collections.abc import Container, Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from driftwork.config import catalogue
from driftwork.config.build import input_options, training_groups
from driftwork.config.classes import TRAINING, is_own
from driftwork.config.compose import Config
from driftwork.config.overrides import assign, flatten, require_known
from driftwork.config.secrets import HIDDEN, hidden_keywords, secret_keywords
from driftwork.core.errors import InputError
from driftwork.core.options import Input
from driftwork.io.suffixes import ARRAYS, COMPRESSED, FEATHER, PARQUET
from driftwork.problems.user_code import split_reference
from driftwork.runs.folder import Folder
from driftwork.runs.teachers import copy_teacher

IN_MEMORY = {Input.CODE: "<a function given from Python>", Input.DATA: "<given from Python>"}
_COPIED = (Input.TABLE, Input.RUN)


def inputs_of(config: Config) -> dict[str, tuple[Input, Any]]:
    """The kind and value of each option that names a file, or holds a function or data."""
    return {
        f"{group}.{name}": (mark, config[group][name])
        for group in (*catalogue.problem_groups(config), "model", *_own_training_groups(config))
        for name, mark in input_options(config, group).items()
    }


def _own_training_groups(config: Config) -> list[str]:
    return [group for group in training_groups(config) if is_own(config, group)]


def file_of(mark: Input, value: Any) -> Path | None:
    if not isinstance(value, str) or mark is Input.MODULE or value == IN_MEMORY.get(mark):
        return None
    return split_reference(value)[0] if mark is Input.CODE else Path(value).expanduser()


def storable(config: Config) -> Config:
    """The config as it is written: with absolute paths, and marks for functions and secrets."""
    stored = _copy(config)
    for key, (mark, value) in inputs_of(config).items():
        file = file_of(mark, value)
        name = f":{split_reference(value)[1]}" if file and mark is Input.CODE else ""
        assign(stored, key, f"{file.resolve()}{name}" if file else IN_MEMORY.get(mark, value))
    for key in secret_keywords(config):
        assign(stored, key, HIDDEN)
    for key, value in flatten(stored):
        try:
            yaml.safe_dump(value)
        except yaml.YAMLError as error:
            raise InputError(f"{key} must be a plain value, which a run can store.") from error
    return stored


def digests(config: Config) -> dict[str, str]:
    found = {key: _digest(*entry) for key, entry in inputs_of(config).items()}
    return {key: digest for key, digest in found.items() if digest}


def copy_inputs(config: Config, folder: Folder) -> None:
    for key, (mark, value) in inputs_of(config).items():
        if mark in _COPIED:
            (folder.path / "inputs").mkdir(exist_ok=True)
            keep = shutil.copyfile if mark is Input.TABLE else copy_teacher
            keep(Path(value).expanduser(), _copy_path(folder, key, mark, value))


def reconnect(
    folder: Folder, trust: bool, replacements: Mapping[str, Any], whole: bool
) -> tuple[Config, list[str]]:
    """A stored config that points at inputs which can be used now, and what has changed in them.

    `replacements` give a function or data again, or a file's new place; naming one is trusting it.
    Data and environments are needed only for the `whole` run.
    """
    config, recorded = folder.config(), folder.record()["files"]
    for group in catalogue.problem_groups(config):
        config[group] = (
            catalogue.entry(group, config[group]["name"]).get("_absent_", {}) | config[group]
        )
    replaceable = [key for key, (mark, _) in inputs_of(config).items() if mark not in _COPIED]
    replaceable += [*hidden_keywords(config), *["trainer.max_time"] * ("trainer" in config)]
    for key, value in replacements.items():
        require_known(key, replaceable or ["trust"])
        assign(config, key, value)
    changes, kind = [], catalogue.problem_kind(config)
    needed = catalogue.own_task(config) or catalogue.problem_kinds()[kind].get("always_needed")
    spared = not (whole or needed)
    unused = (*TRAINING, *catalogue.problem_groups(config)) if spared else TRAINING
    wanted = [
        key for key in [*hidden_keywords(config), *inputs_of(config)] if not key.startswith(unused)
    ]
    require_usable(config, wanted, trust, replacements)
    for key, (mark, value) in inputs_of(config).items():
        if key not in wanted:
            continue
        file = file_of(mark, value)
        if mark is Input.DATA:
            require_data(key, value)
        if _digest(mark, value) not in (None, recorded.get(key)):
            keeps = " The run uses its own copy of the original." * (mark in _COPIED)
            keeps = keeps or " What was fitted before knows nothing of the edit."
            changes.append(f"{file} has changed since training.{keeps}")
        if mark in _COPIED:
            kept = _copy_path(folder, key, mark, value)
            if _digest(mark, str(kept)) != recorded.get(key, ""):
                raise InputError(f"{kept}, the run's copy of {key}, is missing or has changed.")
            assign(config, key, str(kept))
    return config, changes


def require_usable(config: Config, keys: Iterable[str], trust: bool, given: Container[str]) -> None:
    """Among these stored settings, code must be trusted or `given` again, as must any secret."""
    named, hidden = inputs_of(config), hidden_keywords(config)
    for key in keys:
        mark, value = named.get(key, (None, None))
        if key in hidden:
            raise InputError(
                f"{key} looked like a secret, so the run did not keep it. Give it again."
            )
        if mark is Input.MODULE and not (trust or key in given):
            raise InputError(
                f"This needs to import the module that {key}={value} names. If you trust it, add "
                "trust=true."
            )
        if mark is Input.CODE and key not in given:
            group, name = key.split(".")[-2:]
            first = next(each for each in named if group in each.split("."))
            keyword = group if key == first and (group != "model" or name == "class") else name
            _require_permission(key, keyword, file_of(mark, value), trust)


def require_data(key: str, value: Any) -> None:
    """For data that a stored run names."""
    if value == IN_MEMORY[Input.DATA]:
        raise InputError(
            f"The run's data were given from Python, and are needed again: "
            f"{key.partition('.')[0]}=..., or {key}=FILE."
        )
    if (file := file_of(Input.DATA, value)) and not file.exists():
        raise InputError(f"This needs the run's data, {file}. If they have moved, add {key}=FILE.")


def _require_permission(key: str, keyword: str, file: Path | None, trust: bool) -> None:
    if file is None:
        raise InputError(
            "This run was trained with a function given from Python, and needs it again: "
            f"driftwork.load(run, {keyword}=function), or {key}=FILE.py:NAME."
        )
    if not trust:
        raise InputError(
            f"This needs to run the Python file {file}. If you trust that file, add trust=true."
        )
    if not file.is_file():
        raise InputError(f"{file}: no such file. If it has moved, add {key}=FILE.py:NAME.")


def _copy(config: Config) -> Config:
    return {key: copy.copy(value) for key, value in config.items()}


def _copy_path(folder: Folder, key: str, mark: Input, value: str) -> Path:
    """A table is kept as it is, under a suffix that tells how to read it."""
    suffix = Path(value).suffix.lower()
    suffix = suffix if suffix in (*COMPRESSED, *PARQUET, *FEATHER, *ARRAYS) else ".csv"
    return folder.path / "inputs" / (key + suffix * (mark is Input.TABLE))


def _digest(mark: Input, value: Any) -> str | None:
    """Data have none: their fingerprint goes by their values, however they are saved."""
    file = file_of(mark, value)
    file = Folder(file).checkpoint if file and mark is Input.RUN else file
    if mark is Input.DATA or not file or not file.is_file():
        return None
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()
