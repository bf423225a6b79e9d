"""Learned samplers and generative models behind one trainer.

run = driftwork.train(model="smc", target=log_density, dim=8)
run = driftwork.load("runs/my-run")
sampler = driftwork.PIS(driftwork.Target(log_density, dim=8))
ot = driftwork.sinkhorn(x, y, epsilon=0.01)
"""

import ast
import importlib
from pathlib import Path
from typing import Any

__version__ = "0.1.0"
# The stub beside this file, which type checkers read, is the one list of the public names.
_MODULES = {
    alias.name: str(node.module)
    for node in ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    if isinstance(node, ast.ImportFrom)
    for alias in node.names
}
__all__ = sorted(_MODULES)


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line can answer without loading torch.
    if name not in _MODULES:
        raise AttributeError(f"module 'driftwork' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(_MODULES[name]), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
