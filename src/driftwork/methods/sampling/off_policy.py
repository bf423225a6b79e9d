"""Off-policy log-variance, with a replay buffer and local search."""

import torch
from torch import Tensor

from driftwork.core.method import SILENT, Monitor
from driftwork.core.random import stream
from driftwork.core.state import Stored
from driftwork.methods.sampling.controlled import SDESampler, floored
from driftwork.methods.sampling.warmup.fitting import fit_one
from driftwork.numerics import sde, weights
from driftwork.numerics.tempering import refine

_REFRESH, _NEW, _MOVES = 25, 512, 2


class OffPolicyLogVariance(SDESampler):
    """Var log w off policy, or trajectory balance with local search (Sendera et al., 2024).

    The variance is least at the same control on any paths. So half of them are drawn backwards
    from a buffer, which the sampler's draws feed and MCMC improves. See `SDESampler` for arguments.
    """

    buffer: Stored[Tensor]
    seed: Stored[int]
    score = None

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        super().prepare(generator, monitor)
        self.buffer = self.warmup.x.clone() if self.warmup else self.draw(8 * _NEW, generator).x
        self.seed = generator.initial_seed()

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        (chain, control), half = self.steer(self.network), self.paths // 2
        start = self.start(self.paths - half, generator)
        own = self.weighed(control, sde.simulate(chain, control, start, generator, keep=True))
        ends = weights.pick(self.buffer, half, generator)
        back = self.weighed(control, self.paths_to(control, ends, generator))
        log_ratio = torch.cat([own.log_ratio, back.log_ratio])
        return floored(
            log_ratio + torch.cat([own.reward, back.reward]), log_ratio
        ).var(), own.curves

    def on_step(self, step: int) -> None:
        super().on_step(step)
        if step % _REFRESH == 0:
            generator = stream(self.seed, "search", step, device=self.target.device)
            draws = self.draw(_NEW, generator)
            x = weights.equalise(draws.x, draws.log_weight_or_zeros(), _NEW, generator)
            x = refine(self.target, self.reference or fit_one(draws.x), x, _MOVES, generator)
            # In place, where a captured graph reads it.
            self.buffer.copy_(torch.cat([self.buffer, x])[_NEW:])
