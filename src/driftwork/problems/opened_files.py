"""Which data files a piece of the user's code reads, by Python's audit events (PEP 578)."""

import contextlib
import functools
import os
import sys
import sysconfig
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import Any

_NOT_THE_USERS = (sysconfig.get_path("stdlib"), str(Path(__file__).parents[1]), "/proc/", "/sys/")
_events: list[list[tuple[Any, int]]] = []


def is_users(file: str) -> bool:
    """Whether a file belongs neither to Python, to an installed package, nor to the system."""
    return not file.startswith(_NOT_THE_USERS) and "-packages" not in file


@contextlib.contextmanager
def watching_files() -> Iterator[set[Path]]:
    """Afterwards the set holds the files that were read and not written."""
    _listen()
    found: set[Path] = set()
    _events.append([])
    try:
        yield found
    finally:
        events = _events.pop()
    files = [(Path(os.fsdecode(name)).resolve(), flags) for name, flags in events]
    found |= {file for file, _ in files if file.is_file() and is_users(str(file))}
    found -= {file for file, flags in files if flags & (os.O_WRONLY | os.O_RDWR)}


@functools.cache
def _listen() -> None:
    """A hook cannot be removed, so there is only ever one."""

    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if _events and event == "open" and not isinstance(arguments[0], int):
            # Neither a module's own file counts, nor what a library reads as it is imported.
            stack = (frame.f_code for frame, _ in traceback.walk_stack(sys._getframe()))
            owner = next((c for c in stack if c.co_name in ("<module>", "_find_and_load")), None)
            if owner and owner.co_name == "<module>" and is_users(owner.co_filename):
                _events[-1].append((arguments[0], arguments[2]))

    sys.addaudithook(hear)
