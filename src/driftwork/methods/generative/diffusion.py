"""Denoising diffusion (Song et al., 2021), preconditioned as in EDM (Karras et al., 2022).

The schedule decides at which noise levels the denoiser is trained and stepped. The rest is shared
with flow matching, of which this is the case of a Gaussian path.
"""

from typing import Literal

from driftwork.core.dataset import Dataset
from driftwork.core.options import Count, Function, Natural, Positive
from driftwork.methods.generative.denoising import SolverName
from driftwork.methods.generative.field import FieldModel
from driftwork.methods.generative.networks import Network, field_network
from driftwork.numerics.interpolants import VarianceExploding, VariancePreserving


class Diffusion(FieldModel):
    """The options are described in `conf/model/diffusion.yaml`."""

    def __init__(
        self,
        data: Dataset,
        *,
        schedule: Literal["vp", "ve"] = "vp",
        solver: SolverName = "multistep",
        components: Natural = 64,
        network: Network = "auto",
        module: Function = None,
        width: Count | None = None,
        depth: Count = 3,
        batch_size: Count | None = None,
        lr: Positive = 0.004,
        patience: Count | None = 300,
    ) -> None:
        path = VariancePreserving() if schedule == "vp" else VarianceExploding()
        made, suits = field_network(data, network, module, width, depth)
        super().__init__(
            data, made, path, False, solver, components, batch_size or suits, lr, patience
        )
