"""Learned samplers and generative models behind one trainer.

run = driftwork.train(model="smc", target=log_density, dim=8)
run = driftwork.load("runs/my-run")
"""

import importlib
from typing import TYPE_CHECKING, Any

from driftwork.core.errors import InputError, RunError

if TYPE_CHECKING:
    from driftwork.api import Model, interval, load, positive, real, resume, simplex, train
    from driftwork.runs.run import Run

__version__ = "0.1.0"
__all__ = [
    "InputError",
    "Model",
    "Run",
    "RunError",
    "interval",
    "load",
    "positive",
    "real",
    "resume",
    "simplex",
    "train",
]


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line can answer without loading torch.
    if name in __all__:
        return getattr(importlib.import_module("driftwork.api"), name)
    raise AttributeError(f"module 'driftwork' has no attribute {name!r}")
