"""A normalizing flow by maximum likelihood.

Its base has a Gaussian for each of the data's clusters. The model is a mixture of the flow and of
the best Gaussian mixture, in the proportion that held-out rows prefer.
"""

import torch
from torch import Tensor, nn

from driftwork.core.dataset import Batch, Context, Dataset
from driftwork.core.errors import InputError
from driftwork.core.options import MAX_DIM, Count, Natural, Positive
from driftwork.devices.memory import require_memory
from driftwork.methods.generative.base import Generative, Sampling, Scoring
from driftwork.methods.generative.start import Start, fit_start
from driftwork.nn.flows import Architecture, build_flow

_PASSES = 8


class NormalizingFlow(Generative):
    """The options are described in `conf/model/normalizing_flow.yaml`."""

    def __init__(
        self,
        data: Dataset,
        *,
        architecture: Architecture = "spline",
        transforms: Count = 4,
        components: Natural = 64,
        width: Count = 64,
        batch_size: Count = 512,
        lr: Positive = 0.01,
        patience: Count | None = 200,
    ) -> None:
        if data.dim > MAX_DIM:
            raise InputError(
                f"normalizing_flow takes up to {MAX_DIM:,} values a row, and these have "
                f"{data.dim:,}. Use model=flow_matching."
            )
        require_memory(24 * transforms * width * (width + 24 * data.dim), "model.width")
        # Rows are dense enough to show an edge only in a few dimensions.
        sharp = data.dim <= 3
        flow = build_flow(architecture, data.dim, data.features, transforms, width, _PASSES, sharp)
        flow.register_buffer("blend_weight", torch.ones(()))
        batch_size = min(batch_size, data.train.size) if data.train else batch_size
        super().__init__(data, flow, batch_size, lr, patience)
        self.components, self.noise_size = components, data.dim + 2

    def find_start(self, train: Batch, held_out: Batch, generator: torch.Generator) -> Start:
        return fit_start(self.data, train, held_out, generator, self.components, whiten=True)

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        rows = self.batch(generator)
        z, change = self.start.data_transform.forward(
            rows.x, features := self.features(rows.context)
        )
        value = self._flow_density(self.network, z, features) + change
        return -value.mean() / self.data.dim, self.curves()

    def review(self, network: nn.Module | None, generator: torch.Generator) -> Tensor:
        plain, learned = self._densities(network, self.held_out(generator))
        if network is None:
            return -plain.expand(2, -1)
        if self.selection.patience:
            shares = torch.linspace(0, 1, 21).to(plain).unsqueeze(-1)
            best = _mixed(plain, learned, shares).mean(-1).argmax()
            network.get_buffer("blend_weight").copy_(shares[best, 0])
        return -torch.stack([_mixed(plain, learned, network.get_buffer("blend_weight")), learned])

    def transform(
        self, noise: Tensor, context: Context, how: Sampling, generator: torch.Generator
    ) -> Tensor:
        mixtures, features = self.start.mixtures, self.features(context)
        z = mixtures.best.given(features).transform(noise[:, 1:])
        if self.trained is not None:
            flowed = torch.special.ndtr(noise[:, 0]) <= self.trained.get_buffer("blend_weight")
            base = mixtures.apart.given(features).transform(noise[:, 1:])[flowed]
            z[flowed] = self.trained(features[flowed] if self.data.features else None).inv(base)
        return self.start.data_transform.inverse(z, features)

    def conditional_log_density(
        self, rows: Batch, how: Scoring, generator: torch.Generator
    ) -> Tensor:
        return _mixed(
            *self._densities(self.trained, rows), self.selection.kept.get_buffer("blend_weight")
        )

    def _densities(self, network: nn.Module | None, rows: Batch) -> tuple[Tensor, Tensor]:
        """Under the best Gaussian mixture, and under the flow."""
        z, change = self.start.data_transform.forward(
            rows.x, features := self.features(rows.context)
        )
        plain = self.start.mixtures.best.given(features).log_density(z)
        learned = plain if network is None else self._flow_density(network, z, features)
        return plain + change, learned + change

    def _flow_density(self, network: nn.Module, z: Tensor, features: Tensor) -> Tensor:
        base, change = network(features if self.data.features else None).call_and_ladj(z)
        return self.start.mixtures.apart.given(features).log_density(base) + change


def _mixed(plain: Tensor, learned: Tensor, share: Tensor) -> Tensor:
    return torch.logaddexp(plain + (-share).log1p(), learned + share.log())
