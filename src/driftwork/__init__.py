"""Learned samplers and generative models behind one trainer.

run = driftwork.train(model="smc", target=log_density, dim=8)
run = driftwork.load("runs/my-run")
ot = driftwork.sinkhorn(x, y, epsilon=0.01)
"""

import importlib
from typing import TYPE_CHECKING, Any

from driftwork.core.errors import InputError, RunError

if TYPE_CHECKING:
    from driftwork.api import (
        Driven,
        Model,
        Run,
        System,
        interval,
        load,
        positive,
        real,
        resume,
        simplex,
        train,
    )
    from driftwork.methods.control.half_bridge import (
        HalfBridge,
        brownian_bridge,
        reverse_control_cost,
    )
    from driftwork.methods.control.local_entropy import local_entropy
    from driftwork.methods.thermodynamics.reweighting import maxent
    from driftwork.nn.entropy_sgd import EntropySGD
    from driftwork.numerics.transport.bures import gaussian_map
    from driftwork.numerics.transport.divergence import sinkhorn_divergence
    from driftwork.numerics.transport.exact import exact_transport, quantile_map, wasserstein
    from driftwork.numerics.transport.sinkhorn import sinkhorn
    from driftwork.tasks.driven.free_energy import free_energy

__version__ = "0.1.0"
__all__ = [
    "Driven", "EntropySGD", "HalfBridge", "InputError", "Model", "Run", "RunError", "System",
    "brownian_bridge", "exact_transport", "free_energy", "gaussian_map", "interval", "load",
    "local_entropy", "maxent", "positive", "quantile_map", "real", "resume", "reverse_control_cost",
    "simplex", "sinkhorn", "sinkhorn_divergence", "train", "wasserstein",
]  # fmt: skip
# Any other name is in `api`, which brings Hydra with it.
_HOMES = {
    "free_energy": "tasks.driven.free_energy",
    "maxent": "methods.thermodynamics.reweighting",
    "EntropySGD": "nn.entropy_sgd",
    "local_entropy": "methods.control.local_entropy",
    **dict.fromkeys(
        ["HalfBridge", "brownian_bridge", "reverse_control_cost"], "methods.control.half_bridge"
    ),
    "sinkhorn": "numerics.transport.sinkhorn",
    "sinkhorn_divergence": "numerics.transport.divergence",
    "gaussian_map": "numerics.transport.bures",
    **dict.fromkeys(["exact_transport", "quantile_map", "wasserstein"], "numerics.transport.exact"),
}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line can answer without loading torch.
    if name in __all__:
        globals()[name] = getattr(
            importlib.import_module(f"driftwork.{_HOMES.get(name, 'api')}"), name
        )
        return globals()[name]
    raise AttributeError(f"module 'driftwork' has no attribute {name!r}")
