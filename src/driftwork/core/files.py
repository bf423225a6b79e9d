"""Writing a file so that a crash leaves the old one or the new one, never a part."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

PARTIALS = ".*.partial"


def partial_of(path: Path) -> Path:
    # Beside the target, because a rename is atomic only within one file system.
    return path.with_name(f".{path.name}.{os.getpid()}.partial")


@contextlib.contextmanager
def writing(path: Path, mode: str = "wb", named: Path | None = None) -> Iterator[BinaryIO]:
    """An open file whose errors say which it is, as that of a full disk does not."""
    try:
        with path.open(mode) as file:
            yield file  # type: ignore[misc]
    except OSError as error:
        raise OSError(f"Cannot write {named or path}: {error.strerror or error}.") from error


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    partial = partial_of(path)
    try:
        with writing(partial, named=path) as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))
