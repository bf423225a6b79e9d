"""Flow annealed importance sampling bootstrap."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from driftwork.core.method import SILENT, Monitor
from driftwork.core.options import Count, Positive, Share
from driftwork.core.random import stream
from driftwork.core.state import Stored
from driftwork.core.target import Target
from driftwork.methods.sampling.flow import FlowSampler
from driftwork.metrics.evidence import weight_curves
from driftwork.numerics import weights
from driftwork.numerics.gaussians import log_normal
from driftwork.numerics.mcmc import Kernel, State

_REFRESH, _BUFFER = 8, 2048


@dataclass(frozen=True)
class Buffer:
    """Points of ρ²/q, each with the log-ratio of the flow q that they were made for."""

    seed: int
    z: Tensor
    log_weight: Tensor
    log_ratio: Tensor
    step_size: Tensor
    curves: dict[str, Tensor]


class FAB(FlowSampler):
    """Flow annealed importance sampling bootstrap (Midgley et al., 2023): q minimises ∫ ρ²/q.

    That is the variance of the weights. Its gradient is maximum likelihood on draws of ρ²/q, which
    AIS makes from the flow's own. A buffer of them serves several steps.

    Args:
        levels: Of the annealing, with a MALA move at each.
        replay, lr, shared: As for `FlowSampler`.
    """

    buffer: Stored[Buffer]

    def __init__(
        self,
        target: Target,
        *,
        levels: Count = 4,
        replay: Share = 0.0,
        lr: Positive = 0.001,
        **shared: Any,
    ) -> None:
        super().__init__(target, replay=replay, lr=lr, **shared)
        self.levels = levels

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        super().prepare(generator, monitor)
        self._anneal(generator.initial_seed(), 0, self.base.mean.new_full((1,), 0.3))

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        buffer = self.buffer
        picks = weights.resample(buffer.log_weight, self.drawn, generator)
        now = self.log_ratio(self.network, buffer.z[picks])
        # Where the flow has risen since, ρ²/q has fallen.
        correction = (buffer.log_ratio[picks] - now.detach()).clamp_max(2).exp()
        return -(correction * now).mean() + self.forward_kl(generator), buffer.curves

    def on_step(self, step: int) -> None:
        super().on_step(step)
        if step % _REFRESH == 0:
            self._anneal(self.buffer.seed, step, self.buffer.step_size)

    @torch.no_grad()
    def _anneal(self, seed: int, step: int, step_size: Tensor) -> None:
        generator = stream(seed, "anneal", step, device=self.target.device)
        z = self.sampled(self.network, _BUFFER, generator)
        own = (self.space.reward(z) - self.log_ratio(self.network, z)).nan_to_num(
            -torch.inf, neginf=-torch.inf
        )
        kernel = Kernel("mala", torch.eye(self.target.dim).to(z)[None], step_size)
        log_weight, latest = torch.zeros_like(own), own
        for level in range(1, self.levels + 1):
            log_weight += 2 / self.levels * latest

            def evaluate(z: Tensor, power: float = 2 * level / self.levels) -> State:
                ratio, own_score = self.log_ratio_with_score(z)
                reward, gradient = self.space.reward_with_gradient(z)
                log_prob = log_normal(z) + ratio + power * (reward - ratio)
                score = own_score.lerp(gradient, power) - z
                return State(z, log_prob.to(z), score, (reward - ratio, ratio))

            state, acceptance = kernel.move(evaluate, evaluate(z), generator)
            z, (latest, ratio), kernel = state.x, state.extras, kernel.tuned(acceptance, 0.3)
        self.buffer = Buffer(seed, z, log_weight, ratio, kernel.step_size, weight_curves(own))
