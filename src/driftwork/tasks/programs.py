"""Writing a module as a file that needs torch and nothing else."""

import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from driftwork.io.atomic import replacing

FORMATS = (".pt2", ".pt")


def save_program(
    module: nn.Module,
    example: Tensor | dict[str, Tensor],
    path: Path,
    check: Callable[[Any], None] = lambda program: None,
) -> None:
    """A `.pt2` file is for `torch.export.load`, and a `.pt` file for `torch.jit.load`.

    `check` gets the program before it is written, and may raise.
    """
    # Whatever the module caches is computed here, and not while it is being traced.
    module.eval()(example)
    with replacing(path) as file, warnings.catch_warnings():
        # torch marks TorchScript as deprecated, but it is what libtorch and older versions load.
        warnings.simplefilter("ignore")
        if path.suffix.lower() == ".pt":
            check(traced := torch.jit.trace(module, (example,)))
            torch.jit.save(traced, file)
        else:
            free = {0: torch.export.Dim("batch")}
            shapes = dict.fromkeys(example, free) if isinstance(example, dict) else free
            program = torch.export.export(module, (example,), dynamic_shapes=(shapes,))
            check(program.module())
            torch.export.save(program, file)


def loader(path: Path) -> str:
    """The Python expression that loads such a file."""
    if path.suffix.lower() == ".pt":
        return f"torch.jit.load({str(path)!r})"
    return f"torch.export.load({str(path)!r}).module()"
