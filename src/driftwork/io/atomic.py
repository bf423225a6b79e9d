"""Writing a file so that a crash leaves the old one or the new one, never a part."""

import contextlib
import json
import math
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, BinaryIO

PARTIALS = ".*.partial"


def files_under(folder: Path) -> list[Path]:
    """In order, by their paths from `folder`: through links, and without hidden ones."""
    found, seen = [], {folder.resolve()}
    for parent, folders, files in os.walk(folder, followlinks=True):
        kept = []
        for name in sorted(folders):
            real = Path(parent, name).resolve()
            if not (name.startswith(".") or name in ("__MACOSX", "__pycache__") or real in seen):
                kept.append(name)
                seen.add(real)
        folders[:], inner = kept, Path(parent).relative_to(folder)
        found += [inner / name for name in files if not name.startswith(".")]
    return sorted(found)


def partial_of(path: Path) -> Path:
    # Beside the target, because a rename is atomic only within one file system.
    return path.with_name(f".{path.name}.{os.getpid()}.partial")


@contextlib.contextmanager
def staged(path: Path) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` if nothing is raised."""
    partial = partial_of(path)
    try:
        yield partial
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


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
    with staged(path) as partial, writing(partial, named=path) as file:
        yield file
        file.flush()
        os.fsync(file.fileno())


def write_text(path: Path, text: str) -> None:
    with replacing(path) as file:
        file.write(text.encode(errors="backslashreplace"))


def write_json(path: Path, content: dict[str, Any], indent: int | None = 2) -> None:
    text = json.dumps(_strict(content), indent=indent, allow_nan=False, ensure_ascii=False)
    write_text(path, text + "\n")


def _strict(value: Any) -> Any:
    """JSON has no NaN or infinity, so those become null."""
    if isinstance(value, dict):
        return {key: _strict(each) for key, each in value.items()}
    if isinstance(value, list):
        return [_strict(each) for each in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
