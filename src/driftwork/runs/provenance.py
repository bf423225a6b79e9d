"""What a run was made from: `inputs` and `code` in `run.json`, which show a move or an edit."""

import ast
import hashlib
import os
from pathlib import Path
from typing import Any

from driftwork.config.compose import Config
from driftwork.core.errors import InputError
from driftwork.core.options import Input
from driftwork.io.atomic import files_under
from driftwork.io.suffixes import ARRAYS, FEATHER, PARQUET, suffix_of
from driftwork.problems.opened_files import files_read
from driftwork.runs.folder import Folder
from driftwork.runs.functions import digests_of
from driftwork.runs.inputs import file_of, inputs_of

# A file is known by its size and by so many of its first bytes.
_HASHED = 2**26
_NO_SECRETS, _LONGEST_SECRET = (".py", ".csv", ".tsv", ".dat", *ARRAYS, *PARQUET, *FEATHER), 4096
_DOCUMENTED = (ast.Module, ast.ClassDef, ast.FunctionDef)


def input_files(config: Config) -> list[Path]:
    """What the options name, and the files that the user's code has read."""
    named = [file for entry in inputs_of(config).values() if (file := file_of(*entry))]
    return [*named, *(each for file in named for each in files_read(file.resolve()))]


def remember(folder: Folder, config: Config, afresh: bool = False) -> None:
    """Add this config's inputs to the record; `afresh`, its code is what the run is fitted to."""
    record = folder.record()
    known = record.get("inputs", [])
    named = [file_of(*entry) for entry in inputs_of(config).values()]
    found = [
        _entry(each) if each in named or not _may_be_secret(each) else {"path": str(each)}
        for each in input_files(config)
        if each.exists()
    ]
    found = [each for each in found if not Path(each["path"]).is_relative_to(folder.path.resolve())]
    new = record | {"inputs": known + [each for each in found if each not in known]}
    if afresh:
        new["code"] = _code(config)
    if new != {"inputs": []} | record:
        folder.write_record(new)


def require_no_input(folder: Folder, config: Config, out: Path) -> None:
    """Refuse to replace a file with an input's content, or with the name of one that has gone."""
    if not out.is_file():
        return
    known = folder.record().get("inputs", []) + [{"path": str(f)} for f in input_files(config)]
    for entry in known:
        was, inner = Path(entry["path"]), entry.get("file")
        # A folder is known by one of its files, and may be any that holds `out`.
        for place in out.resolve().parents if inner else [out.resolve()]:
            file = place / inner if inner else place
            same = file.is_file() and entry.get("size") == file.stat().st_size
            if (
                place == was.resolve()
                or (place.name == was.name and not was.exists())
                or (same and entry["digest"] == _digest(file))
            ):
                raise InputError(f"out={out} would replace the run's input, once at {was}.")


def edited(folder: Folder, config: Config) -> list[str]:
    """The user's code that is not what the run was fitted to, comments and docstrings apart."""
    record, now = folder.record(), _code(config)
    if "code" not in record:
        # Of such a run, only the bytes of each named file are known.
        files = {k: file_of(*e) for k, e in inputs_of(config).items() if e[0] is Input.CODE}
        return [str(f) for k, f in files.items() if f and _digest(f) != record["files"].get(k)]
    return [
        f"the function given as {key}" if not file else os.path.normpath(file / part)
        for key, parts in now.items()
        for file in [file_of(*inputs_of(config)[key])]
        for part, digest in parts.items()
        # Until a run is finished, a value may only have been there to stop it.
        if record["code"].get(key, {}).get(part, digest) != digest
        and (file or part != "values" or folder.summary()["status"] == "finished")
    ]


def _code(config: Config) -> dict[str, dict[str, str]]:
    """By option: digests of its function, or of its file and what that read, by path from it."""
    found = {}
    for key, (mark, value) in inputs_of(config).items():
        if mark is Input.CODE and (file := file_of(mark, value)):
            file = file.resolve()
            read = [f for f in files_read(file) if not _may_be_secret(f)]
            found[key] = {os.path.relpath(each, file): _meaning(each) for each in [file, *read]}
        elif mark is Input.CODE:
            found[key] = digests_of(value)
    return found


def _may_be_secret(file: Path) -> bool:
    """A password could be guessed from its digest, and run folders are shared."""
    return suffix_of(file) not in _NO_SECRETS and file.stat().st_size < _LONGEST_SECRET


def _meaning(file: Path) -> str:
    if file.suffix != ".py":
        return _digest(file)
    try:
        tree = ast.parse(file.read_bytes())
    except (SyntaxError, ValueError):
        return _digest(file)
    for node in ast.walk(tree):
        if isinstance(node, _DOCUMENTED) and ast.get_docstring(node) is not None:
            del node.body[0]
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()


def _entry(path: Path) -> dict[str, Any]:
    entry: dict[str, Any] = {"path": str(path.resolve())}
    if path.is_dir():
        inner = files_under(path)[0]
        entry["file"], path = inner.as_posix(), path / inner
    return entry | {"size": path.stat().st_size, "digest": _digest(path)}


def _digest(file: Path) -> str:
    with file.open("rb") as content:
        return hashlib.sha256(content.read(_HASHED)).hexdigest()
