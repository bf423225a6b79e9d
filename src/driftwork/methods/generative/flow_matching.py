"""Flow matching (Lipman et al., 2023; Albergo et al., 2023; Tong et al., 2024).

A field is regressed on the velocity of paths between pairs of noise and data. Its ODE then carries
the one distribution to the other.
"""

from typing import Literal

from driftwork.core.dataset import Dataset
from driftwork.core.options import Count, Function, Natural, Positive
from driftwork.methods.generative.denoising import SolverName
from driftwork.methods.generative.field import FieldModel
from driftwork.methods.generative.networks import Network, field_network
from driftwork.numerics.interpolants import Linear, Noisy, Trigonometric


class FlowMatching(FieldModel):
    """The options are described in `conf/model/flow_matching.yaml`."""

    def __init__(
        self,
        data: Dataset,
        *,
        interpolant: Literal["linear", "trigonometric", "noisy"] = "linear",
        coupling: Literal["independent", "transport"] = "independent",
        solver: SolverName = "midpoint",
        components: Natural = 64,
        network: Network = "auto",
        module: Function = None,
        width: Count | None = None,
        depth: Count = 3,
        batch_size: Count | None = None,
        lr: Positive = 0.004,
        patience: Count | None = 300,
    ) -> None:
        path = {"linear": Linear(), "trigonometric": Trigonometric(), "noisy": Noisy()}[interpolant]
        made, suits = field_network(data, network, module, width, depth)
        paired = coupling == "transport"
        super().__init__(
            data, made, path, paired, solver, components, batch_size or suits, lr, patience
        )
