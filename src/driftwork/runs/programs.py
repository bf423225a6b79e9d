"""Writing a module as a file that needs torch and nothing else."""

import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from driftwork.core.files import replacing

FORMATS = (".pt2", ".pt")


def save_program(module: nn.Module, example: Tensor | dict[str, Tensor], path: Path) -> None:
    """A `.pt2` file is for `torch.export.load`, and a `.pt` file for `torch.jit.load`."""
    # Whatever the module caches is computed here, and not while it is being traced.
    module.eval()(example)
    with replacing(path) as file, warnings.catch_warnings():
        # torch marks TorchScript as deprecated, but it is what libtorch and older versions load.
        warnings.simplefilter("ignore")
        if path.suffix.lower() == ".pt":
            torch.jit.save(torch.jit.trace(module, (example,)), file)
        else:
            free = {0: torch.export.Dim("batch")}
            shapes = dict.fromkeys(example, free) if isinstance(example, dict) else free
            program = torch.export.export(module, (example,), dynamic_shapes=(shapes,))
            torch.export.save(program, file)
