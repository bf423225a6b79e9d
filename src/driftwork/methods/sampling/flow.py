"""A normalizing flow fitted to a density, by the reverse KL with path gradients.

The gradient of E log q/ρ has a term that is zero on average but noisy. Leaving it out (Roeder et
al., 2017) gives one that vanishes at the optimum. The flow starts from the warm-up's mixture.
"""

import copy

import torch
from torch import Tensor, nn

from driftwork.core.method import SILENT, Learner, Monitor
from driftwork.core.options import Count, Positive, Share
from driftwork.core.random import normal
from driftwork.core.results import Assessment, Draws
from driftwork.core.state import Stored
from driftwork.core.target import Target
from driftwork.devices.memory import require_memory
from driftwork.methods.sampling.guarded import assess_guarded
from driftwork.methods.sampling.warmup.exploration import WarmupResult, warm_up
from driftwork.methods.sampling.whitening import Whitened
from driftwork.metrics.evidence import weight_curves
from driftwork.nn.average import update_average
from driftwork.nn.flows import Architecture, build_flow
from driftwork.numerics import weights
from driftwork.numerics.gaussians import Gaussians, log_normal
from driftwork.numerics.mixture import Mixture

_BATCH = 4096


class FlowSampler(Learner):
    """The options are described in `conf/model/target/normalizing_flow.yaml`."""

    found: Stored[WarmupResult]
    weighted = True

    def __init__(
        self,
        target: Target,
        *,
        architecture: Architecture = "spline",
        transforms: Count = 4,
        width: Count = 64,
        batch_size: Count = 256,
        replay: Share = 0.125,
        lr: Positive = 0.003,
    ) -> None:
        super().__init__()
        size = transforms * (width + 24 * target.dim) * (24 * width + 40 * batch_size)
        require_memory(size, "model.width × batch_size")
        self.target, self.lr, self.replayed = target, lr, int(replay * batch_size)
        self.drawn = batch_size - self.replayed
        # Both directions are needed at every step, so each layer has two passes.
        self.network = build_flow(architecture, target.dim, 0, transforms, width, passes=2)
        self.average = copy.deepcopy(self.network).requires_grad_(False)

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        self._adopt(warm_up(self.target, generator, monitor))

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        z = self.sampled(self.network, self.drawn, generator)
        ratio, own_score = self.log_ratio_with_score(z)
        reward, gradient = self.space.reward_with_gradient(z)
        log_weight = reward - ratio
        path = ((own_score - gradient) * (z - z.detach())).sum(-1)
        gain = self.team.join((log_weight - path).where(log_weight.isfinite(), -torch.inf))
        loss, curves = -weights.finite_mean(gain), weight_curves(gain)
        if self.replayed:
            # The forward KL, on the warm-up's draws, keeps every mode and tail in view.
            pool = self.found.x
            picks = torch.randint(len(pool), (self.replayed,), generator=generator, device=z.device)
            replayed = self.log_ratio(self.network, self._whitened(pool[picks]))
            loss = loss - replayed.sum() / self.drawn
        return loss, curves

    def on_step(self, step: int) -> None:
        update_average(self.average, self.network, step)

    @torch.no_grad()
    def draw(self, n: int, generator: torch.Generator) -> Draws:
        sizes = [min(_BATCH, n - start) for start in range(0, n, _BATCH)]
        z = [self.sampled(self.average, size, generator) for size in sizes]
        log_weight = torch.cat([self._log_weight(part) for part in z])
        return Draws(torch.cat([self.space.to_target(part) for part in z]), log_weight)

    @torch.no_grad()
    def reverse_log_weight(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """log ρ/q. Under the target its mean is at least log Z."""
        return torch.cat([self._log_weight(self._whitened(part)) for part in x.split(_BATCH)])

    @property
    def reference(self) -> Mixture:
        return self.found.reference

    def assess(self, n: int, generator: torch.Generator) -> Assessment:
        draws = self.draw(n, generator)
        return assess_guarded(draws, self.reverse_log_weight, self.target, self.found, generator)

    def restored(self) -> None:
        if hasattr(self, "found"):
            self._adopt(self.found)

    def _adopt(self, found: WarmupResult) -> None:
        self.found, self.space = found, Whitened(self.target, found.reference)
        mixture = self.space.mixture(found.reference)
        vectors, widths, _ = torch.linalg.svd(mixture.scale)
        parts = (
            mixture.log_weight[:, None],
            vectors.mT @ mixture.mean[..., None],
            widths[..., None] ** 2,
            vectors.mT.contiguous(),
        )
        self.base = Gaussians(*(each.to(next(self.network.parameters())) for each in parts))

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
