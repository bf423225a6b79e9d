"""Off-policy log-variance, or trajectory balance with local search (Sendera et al., 2024).

The variance of the log-weights is least at the same control on any paths. So it is also taken on
paths drawn backwards from a buffer, which the sampler's own draws feed and MCMC improves.
"""

import torch
from torch import Tensor

from driftwork.core.method import SILENT, Monitor
from driftwork.core.options import Count, Positive
from driftwork.core.random import stream
from driftwork.core.state import Stored
from driftwork.core.target import Target
from driftwork.methods.sampling.pis import PIS, variance
from driftwork.metrics.evidence import weight_curves
from driftwork.numerics import sde, weights
from driftwork.numerics.tempering import refine

_REFRESH, _NEW, _MOVES = 25, 512, 2


class OffPolicyLogVariance(PIS):
    """The options are described in `conf/model/off_policy.yaml`."""

    buffer: Stored[Tensor]
    seed: Stored[int]

    def __init__(
        self,
        target: Target,
        *,
        paths: Count = 256,
        time_steps: Count | None = None,
        width: Count = 64,
        lr: Positive = 0.003,
    ) -> None:
        super().__init__(target, paths=paths, time_steps=time_steps, width=width, lr=lr)
        self.buffer, self.seed = target.origin()[None], 0

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        super().prepare(generator, monitor)
        assert self.layout
        self.buffer, self.seed = self.layout.warmup.x.clone(), generator.initial_seed()

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        process, control = self.steer(self.network)
        start = self.start(self.paths - self.replayed, generator)
        own = sde.simulate(process, control, start, generator, keep=True)
        replayed = self.paths_to(process, control, self.picked(self.buffer, generator), generator)
        ratios, log_weights = zip(
            *(self.weighed(process, control, p) for p in (own, replayed)), strict=True
        )
        return variance(torch.cat(log_weights), torch.cat(ratios)), weight_curves(log_weights[0])

    def on_step(self, step: int) -> None:
        super().on_step(step)
        if step % _REFRESH == 0:
            generator = stream(self.seed, "search", step, device=self.target.device)
            draws = self.draw(_NEW, generator)
            x = weights.equalise(draws.x, draws.log_weight_or_zeros(), _NEW, generator)
            assert self.reference
            x = refine(self.target, self.reference, x, _MOVES, generator)
            # In place, where a captured graph reads it.
            self.buffer.copy_(torch.cat([self.buffer, x])[_NEW:])
