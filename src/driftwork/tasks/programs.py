"""Writing a module as a file that needs torch and nothing else."""

import warnings
from pathlib import Path

import torch
from torch import Tensor, nn

from driftwork.core.errors import InputError
from driftwork.core.random import seeded
from driftwork.io.atomic import replacing

FORMATS = (".pt2", ".pt")
Inputs = Tensor | dict[str, Tensor]


def save_program(
    module: nn.Module, path: Path, example: Inputs, other: Inputs, refusal: str
) -> str:
    """Write a `.pt2` or a `.pt` file, and return the Python expression that loads it.

    A trace of the `example` takes its size, and whatever NumPy computed from it, to be constants.
    So the program must match the module on an `other` batch, or it is met with the `refusal`.
    """
    scripted, free = path.suffix.lower() == ".pt", {0: torch.export.Dim("batch")}
    shapes = dict.fromkeys(example, free) if isinstance(example, dict) else free
    # torch marks TorchScript as deprecated, but it is what libtorch and older versions load.
    with replacing(path) as file, warnings.catch_warnings(action="ignore"):
        try:
            # Whatever the module caches is computed here, and not while it is being traced.
            module.eval()(example)
            if scripted:
                program = torch.jit.trace(module, (example,))
            else:
                program = torch.export.export(module, (example,), dynamic_shapes=(shapes,))
            results = []
            for each in (program if scripted else program.module(), module):
                with seeded(torch.device("cpu"), 0):
                    results.append(each(other))
            torch.testing.assert_close(*results, rtol=1e-3, atol=1e-3)
        except InputError:
            raise
        except (AssertionError, RuntimeError, ValueError) as error:
            raise InputError(f"{refusal} ({type(error).__name__}).") from error
        (torch.jit if scripted else torch.export).save(program, file)
    name = repr(str(path))
    return f"torch.jit.load({name})" if scripted else f"torch.export.load({name}).module()"
