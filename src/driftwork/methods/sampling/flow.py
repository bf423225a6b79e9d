"""A normalizing flow fitted to a density."""

from typing import Any

import torch
from torch import Tensor, nn

from driftwork.core.errors import InputError
from driftwork.core.options import Count, Function, Keywords, Share
from driftwork.core.random import normal
from driftwork.core.results import Draws
from driftwork.core.target import Target
from driftwork.devices.memory import require_memory
from driftwork.methods.sampling.learned import LearnedSampler
from driftwork.methods.sampling.whitening import Whitened
from driftwork.metrics.evidence import weight_curves
from driftwork.nn.flows import Architecture, build_flow, own_layers
from driftwork.numerics import weights
from driftwork.numerics.gaussians import Gaussians, log_normal

_BATCH = 4096


class FlowSampler(LearnedSampler):
    """A flow q from the warm-up's mixture, fitted by the reverse KL, E_q log q/ρ.

    Its path gradient (Roeder et al., 2017) leaves out a noisy term of mean zero, and so vanishes at
    the optimum.

    Args:
        architecture, transforms, width: See `build_flow`.
        replay: The share of `batch_size` that comes from the warm-up's draws, for the forward KL.
        module, kwargs: Your network for each coupling layer, from `(n, inputs)` to `(n, outputs)`.
            It is made as `module(inputs, outputs, **kwargs)`.
        shared: `whiten`, `lr` and `warm_start`, as for `LearnedSampler`.
    """

    def __init__(
        self,
        target: Target,
        *,
        architecture: Architecture = "spline",
        transforms: Count = 4,
        width: Count = 64,
        batch_size: Count = 256,
        replay: Share = 0.125,
        module: Function = None,
        kwargs: Keywords = None,
        **shared: Any,
    ) -> None:
        super().__init__(target, **shared)
        size = transforms * (width + 24 * target.dim) * (24 * width + 40 * batch_size)
        require_memory(size, "model.width × batch_size")
        self.replayed = 0 if self.warm_start is False else int(replay * batch_size)
        self.drawn, own = batch_size - self.replayed, own_layers(module, kwargs)
        if own and target.dim == 1:
            raise InputError("A flow in one dimension has no network for model.module to replace.")
        # Both directions are needed at every step, so each layer has two passes.
        self.set_network(build_flow(architecture, target.dim, 0, transforms, width, 2, False, own))

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        z = self.sampled(self.network, self.drawn, generator)
        ratio, own_score = self.log_ratio_with_score(z)
        reward, gradient = self.space.reward_with_gradient(z)
        log_weight = reward - ratio
        path = ((own_score - gradient) * (z - z.detach())).sum(-1)
        gain = self.team.join((log_weight - path).where(log_weight.isfinite(), -torch.inf))
        return -weights.finite_mean(gain) + self.forward_kl(generator), weight_curves(gain)

    def forward_kl(self, generator: torch.Generator) -> Tensor | float:
        """On the warm-up's draws, up to a constant. It keeps every mode and tail in view."""
        if not self.replayed:
            return 0.0
        z = self._whitened(weights.pick(self.found.x, self.replayed, generator))
        return -self.log_ratio(self.network, z).sum() / self.drawn

    @torch.no_grad()
    def draw(self, n: int, generator: torch.Generator) -> Draws:
        def batch(size: int) -> Draws:
            z = self.sampled(self.average, size, generator)
            return Draws(self.space.to_target(z), self._log_weight(z))

        return self._in_batches(batch, n, _BATCH)

    @torch.no_grad()
    def reverse_log_weight(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """log ρ/q. Under the target its mean is at least log Z."""
        return torch.cat([self._log_weight(self._whitened(part)) for part in x.split(_BATCH)])

    def restored(self) -> None:
        if not self.reference:
            return
        self.space = Whitened(self.target, self.reference)
        mixture = self.space.mixture(self.reference)
        vectors, widths, _ = torch.linalg.svd(mixture.scale)
        parts = (
            mixture.log_weight[:, None],
            vectors.mT @ mixture.mean[..., None],
            widths[..., None] ** 2,
            vectors.mT.contiguous(),
        )
        self.base = Gaussians(*(each.to(self._here) for each in parts))

    def sampled(self, flow: nn.Module, n: int, generator: torch.Generator) -> Tensor:
        noise = normal((n, self.target.dim + 1), self.base.mean, generator)
        return flow().inv(self.base.transform(noise))

    def _whitened(self, x: Tensor) -> Tensor:
        return self.space.from_target(x.to(self.space.mean)).to(self.base.mean)

    def log_ratio(self, flow: nn.Module, z: Tensor) -> Tensor:
        """log q less the standard normal's log-density, which is what a reward is relative to."""
        start, change = flow().call_and_ladj(z)
        return self.base.log_density(start) + change - log_normal(z)

    def log_ratio_with_score(self, z: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            fixed = z.detach().requires_grad_()
            ratio = self.log_ratio(self.network, fixed)
            return ratio.detach(), torch.autograd.grad(ratio.sum(), fixed)[0]

    def _log_weight(self, z: Tensor) -> Tensor:
        return self.space.reward(z) - self.log_ratio(self.average, z)
