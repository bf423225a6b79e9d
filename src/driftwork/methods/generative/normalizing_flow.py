"""A normalizing flow by maximum likelihood."""

from typing import Any

import torch
from torch import Tensor, nn

from driftwork.core.dataset import Batch, Context, Dataset
from driftwork.core.errors import InputError
from driftwork.core.options import MAX_DIM, Count, Function, Keywords, Natural, Positive
from driftwork.devices.memory import require_memory
from driftwork.methods.generative.base import Generative, Sampling, Scoring
from driftwork.methods.generative.start import DataTransform, Law, Start, fit_start, of_rows
from driftwork.nn.flows import Architecture, build_flow
from driftwork.nn.own import own_network

_PASSES = 8


class NormalizingFlow(Generative):
    """Maximises E [log p₀(f(x)) + log |det ∂f/∂x|] over bijections f (Papamakarios et al., 2021).

    By default p₀ has a Gaussian for each of the data's clusters, and the model is a mixture of the
    flow and of the best Gaussian mixture, in the proportion that held-out rows prefer.

    Args:
        architecture, transforms, width: The kind, number and size of the layers of f.
        transform: Of the data: "auto" is fitted; or "none"; or a `torch.distributions.Transform`.
        components: The most Gaussians. With 0, p₀ is the standard normal and there is no blend.
        base: A torch distribution, as p₀.
        module, kwargs: Your own f, or `module(dim, features, **kwargs)` to make it. It maps the
            context, or None, to a `torch.distributions.Transform`. A zuko flow will do.
        batch_size, lr: Of each step.
        patience: Steps without a held-out gain before stopping. None uses the flow alone.
    """

    def __init__(
        self,
        data: Dataset,
        *,
        architecture: Architecture = "spline",
        transforms: Count = 4,
        transform: DataTransform = "auto",
        components: Natural = 64,
        base: Law = None,
        module: Function = None,
        kwargs: Keywords = None,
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
        sizes = data.dim, data.features
        if module is not None or kwargs:
            example = torch.zeros(2, data.dim), torch.zeros(2, data.features)
            flow = own_network(module, kwargs, sizes, example, (2, data.dim), _inverse)
        else:
            # Rows are dense enough to show an edge only in a few dimensions.
            flow = build_flow(architecture, *sizes, transforms, width, _PASSES, data.dim <= 3)
        flow.register_buffer("blend_weight", torch.ones(()))
        batch_size = min(batch_size, data.train.size) if data.train else batch_size
        super().__init__(data, flow, batch_size, lr, patience)
        self.components, self.noise_size = components, data.dim + 2
        self.data_transform, self.base = transform, of_rows(base, data.dim)

    def find_start(self, both: list[Batch], generator: torch.Generator) -> Start:
        return fit_start(self.data, both, generator, self.components, self.data_transform, True)

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        features = self.features((rows := self.batch(generator)).context)
        z, change = self.start.data_transform.forward(rows.x, features)
        value = self._flow_density(self.network, z, features) + change
        return -value.mean() / self.data.dim, self.curves()

    def review(self, network: nn.Module | None, generator: torch.Generator) -> Tensor:
        plain, learned = self._densities(network, self.held_out(generator))
        if network is None:
            return -plain.expand(2, -1)
        if self._refits_blend(network):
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
            x0 = self.base_draws(mixtures.apart.given(features).transform(noise[:, 1:]), generator)
            z = torch.where(flowed.unsqueeze(-1), _inverse(self.trained, x0, features), z)
        return self.start.data_transform.inverse(z, features)

    def conditional_log_density(
        self, rows: Batch, how: Scoring, generator: torch.Generator
    ) -> Tensor:
        share = self.selection.kept.get_buffer("blend_weight")
        return _mixed(*self._densities(self.trained, rows), share)

    def _densities(self, network: nn.Module | None, rows: Batch) -> tuple[Tensor, Tensor]:
        """Under the best Gaussian mixture, and under the flow."""
        features = self.features(rows.context)
        z, change = self.start.data_transform.forward(rows.x, features)
        plain = self.start.mixtures.best.given(features).log_density(z)
        learned = plain if network is None else self._flow_density(network, z, features)
        return plain + change, learned + change

    def _flow_density(self, network: nn.Module, z: Tensor, features: Tensor) -> Tensor:
        x0, change = _bijection(network, features).call_and_ladj(z)
        # A transform of each coordinate by itself gives a Jacobian for each.
        change = change.sum(-1) if change.ndim > 1 else change
        if self.base:
            return self.base.log_prob(x0) + change
        return self.start.mixtures.apart.given(features).log_density(x0) + change


def _bijection(network: nn.Module, features: Tensor) -> Any:
    made = network(features if features.shape[1] else None)
    return getattr(made, "transform", made)


def _inverse(network: nn.Module, x0: Tensor, features: Tensor) -> Tensor:
    return _bijection(network, features).inv(x0)


def _mixed(plain: Tensor, learned: Tensor, share: Tensor) -> Tensor:
    return torch.logaddexp(plain + (-share).log1p(), learned + share.log())
