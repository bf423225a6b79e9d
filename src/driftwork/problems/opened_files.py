"""Which files a user's code reads: the neighbours that it imports, and its data."""

import ast
import functools
import importlib.util
import itertools
import os
import re
import sys
import sysconfig
import time
import traceback
from pathlib import Path
from typing import Any

_NOT_THE_USERS = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]), "/proc/", "/sys/")
# By the user's file: when it was last loaded, and what it has opened, with whether only to read.
_loaded: dict[str, float] = {}
_opened: dict[str, dict[str, bool]] = {}


def is_users(file: str) -> bool:
    """Whether a file belongs neither to Python, to an installed package, nor to the system."""
    return not file.startswith(_NOT_THE_USERS) and "-packages" not in file


def watch(file: Path) -> None:
    """From now on, note what the code in this file opens, by Python's audit events (PEP 578)."""
    _listen()
    _loaded[str(file)] = time.time()
    opened = _opened.setdefault(str(file), {})
    nodes = [*ast.walk(ast.parse(file.read_bytes()))]
    imports = " ".join(ast.unparse(n) for n in nodes if isinstance(n, ast.Import | ast.ImportFrom))
    # These open files without raising an event, so any that the source names counts as read.
    if re.search(r"\b(polars|h5py|pyarrow|netCDF4|xarray|duckdb)\b", imports):
        names = {n.value for n in nodes if isinstance(n, ast.Constant) and isinstance(n.value, str)}
        for name, folder in itertools.product(names, (Path.cwd(), file.parent)):
            if os.path.isfile(folder / name):  # noqa: PTH113
                opened.setdefault(str(folder / name), True)


def files_read(file: Path) -> list[Path]:
    """So far. What was written since the file was loaded is its output, and no input."""
    found = {
        _source(name) for name, only_read in [*_opened.get(str(file), {}).items()] if only_read
    }
    return sorted(
        each
        for each in found - {file}
        if os.path.isfile(each) and each.stat().st_mtime <= _loaded[str(file)]  # noqa: PTH113
    )


def _source(name: str) -> Path:
    cached = name.endswith(".pyc") and ".cpython-" in name
    return Path(importlib.util.source_from_cache(name) if cached else name).resolve()


@functools.cache
def _listen() -> None:
    """A hook cannot be removed, so there is only ever one."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event != "open" or isinstance(arguments[0], int):
            return
        name = os.path.abspath(os.fsdecode(arguments[0]))  # noqa: PTH100
        for frame, _ in traceback.walk_stack(sys._getframe()) if is_users(name) else ():
            owner = frame.f_code.co_filename
            # What a library reads as it is imported is not the user's.
            if frame.f_code.co_name == "<module>" and not is_users(owner):
                return
            if (opened := _opened.get(owner)) is not None:
                writes = arguments[2] & (os.O_WRONLY | os.O_RDWR)
                opened[name] = opened.get(name, True) and not writes
                return

    sys.addaudithook(hear)
