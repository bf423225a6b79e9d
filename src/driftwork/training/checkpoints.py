"""Checkpoint files: written atomically, and read without running anything in them."""

import contextlib
import zipfile
from pathlib import Path
from typing import Any

import torch

from driftwork.core.errors import InputError, RunError
from driftwork.io.atomic import partial_of, replacing
from driftwork.training.migrations import FORMAT_VERSION, migrate

_PREVIOUS = "previous.ckpt"


def save_checkpoint(content: dict[str, Any], path: Path, keep_previous: bool = False) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path) as file:
        try:
            torch.save(content | {"format_version": FORMAT_VERSION}, file)
        except RuntimeError as error:
            # torch hides a failed write behind its own failure to close the archive.
            raise error.__context__ or error from None
        file.flush()
        if unsafe := torch.serialization.get_unsafe_globals_in_checkpoint(partial_of(path)):
            raise RunError(
                f"The state to be saved holds a {unsafe[0]}. Only tensors and plain values can be "
                "read back safely."
            )
        # A second name costs no write, and leaves no moment without the first. Some file systems
        # have none to give.
        with contextlib.suppress(OSError):
            if keep_previous:
                previous = path.with_name(_PREVIOUS)
                partial_of(previous).hardlink_to(path)
                partial_of(previous).replace(previous)
                # A rename leaves both names if they were already those of one file.
                partial_of(previous).unlink()


def load_checkpoint(path: Path, lazily: bool = False) -> dict[str, Any]:
    """`lazily` leaves the tensors on disk and unchecked, for a look at the plain values."""
    try:
        return _load(path, lazily)
    except Exception as error:
        # torch raises a different error for each way in which a file can be broken.
        message = (
            f"{path} is damaged, or holds more than tensors and plain values "
            f"({type(error).__name__})."
        )
        with contextlib.suppress(Exception):
            step = _load(path.with_name(_PREVIOUS), False)["global_step"]
            message += f" Delete it and resume, to go on from step {step} of {_PREVIOUS}."
        raise InputError(message) from error


def load_to_resume(path: Path) -> dict[str, Any]:
    """Empty if there is no checkpoint. The one before it stands in for one that is gone."""
    if not path.exists() and path.with_name(_PREVIOUS).exists():
        path.with_name(_PREVIOUS).replace(path)
    return load_checkpoint(path) if path.exists() else {}


def _load(path: Path, lazily: bool) -> dict[str, Any]:
    if not lazily:
        # torch writes checksums but does not read them, so a changed byte would become a weight.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile
    return migrate(torch.load(path, map_location="cpu", weights_only=True, mmap=lazily))
