"""Paths under constant controls of every size, which find rewards that noise alone misses.

The control is Gaussian, so it can be integrated out, and these paths have exact weights too.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from driftwork.core.random import normal
from driftwork.core.system import Dynamics
from driftwork.methods.control import paths as loop
from driftwork.numerics import weights
from driftwork.numerics.sde import Control

# Of the pushes, in standard deviations of the noise over the whole time.
_SIZES = (0.0, 2.0, 6.0, 18.0)


@dataclass(frozen=True)
class Probes:
    """The loop's `states (steps + 1, n, d + 1)` and `kicks`. `gain` is the reward over λ."""

    states: Tensor
    kicks: Tensor
    gain: Tensor
    log_weight: Tensor

    def likely(self, n: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """The states and kicks of `n` of them, resampled."""
        rows = weights.resample(self.log_weight, n, generator)
        return self.states[:, rows], self.kicks[:, rows]

    def log_weight_under(self, system: Dynamics, feedback: loop.Feedback | None) -> Tensor:
        """What these paths would weigh if `feedback` had made them."""
        total = self.gain.clone()
        for k, t in enumerate(loop.kick_times(system)):
            if feedback:
                u = feedback(t, self.states[k, :, :-1])
                total -= (u * (self.kicks[k] - u * system.dt / 2)).sum(-1) / system.noise
        return total


@torch.no_grad()
def probe(system: Dynamics, n: int, generator: torch.Generator) -> Probes:
    """Those that have any weight, out of `n`. The mean weight of all `n` is kept."""
    sizes, width = system.start.new_tensor(_SIZES), (system.noise * system.horizon) ** 0.5
    push = normal((n, system.control.shape[1]), sizes, generator) / width
    push *= sizes[torch.arange(n, device=sizes.device) % len(sizes), None]
    control = Control(sizes.new_zeros(system.time_steps), lambda *_: push)
    paths = loop.run(system, control, n, generator, keep=True)
    assert paths.states is not None and paths.kicks is not None
    square = (paths.kicks.sum(0).double() / width).square().sum(-1, keepdim=True)
    spread = sizes.square()
    log_q = (square * spread / (1 + spread) - push.shape[1] * spread.log1p()) / 2
    gain = paths.end[:, -1].double() / system.temperature
    kept = gain.isfinite() & (paths.states[..., :-1].abs().amax((0, 2)) < 1e15)
    log_weight = gain - weights.log_mean(log_q) + kept.double().mean().log()
    return Probes(paths.states[:, kept], paths.kicks[:, kept], gain[kept], log_weight[kept])
