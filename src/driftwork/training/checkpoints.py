"""Checkpoint files: written atomically, and read without running anything in them."""

from pathlib import Path
from typing import Any

import torch

from driftwork.core.errors import InputError
from driftwork.core.files import replacing


def save_checkpoint(content: dict[str, Any], path: Path) -> None:
    path.parent.mkdir(exist_ok=True)
    with replacing(path) as file:
        torch.save(content, file)


def load_checkpoint(path: Path, lazily: bool = False) -> dict[str, Any]:
    """`lazily` leaves the tensors on disk, for a look at the plain values."""
    try:
        return torch.load(path, map_location="cpu", weights_only=True, mmap=lazily)
    except Exception as error:
        # torch raises a different error for each way in which a file can be broken.
        raise InputError(
            f"{path} is damaged, or holds more than tensors and plain values "
            f"({type(error).__name__})."
        ) from error
