"""The time-reversed diffusion sampler (Berner et al., 2024), trained by log-variance.

A chain from N(0, I) is matched to the time reversal of an Euler chain that noises the target.
Its passive drift is that chain's, reversed, so the weights need the two chains' own densities.
"""

import torch
from torch import Tensor

from driftwork.core.options import Count, Positive, Share
from driftwork.core.target import Target
from driftwork.methods.sampling.dds import DDS
from driftwork.numerics import sde
from driftwork.numerics.gaussians import log_normal

_LEAST_RATE, _MOST_RATE = 0.05, 10.0


class DIS(DDS):
    """The options are described in `conf/model/dis.yaml`."""

    weighs_states = True

    def __init__(
        self,
        target: Target,
        *,
        paths: Count = 256,
        time_steps: Count = 48,
        replay: Share = 0.5,
        width: Count = 64,
        lr: Positive = 0.003,
    ) -> None:
        super().__init__(
            target, paths=paths, time_steps=time_steps, replay=replay, width=width, lr=lr
        )

    def chain(self, times: Tensor) -> sde.Process:
        left = 1 - (times[1:] + times[:-1]) / 2
        variance = ((_LEAST_RATE + (_MOST_RATE - _LEAST_RATE) * left) * times.diff()).clamp_max(1)
        return sde.linear_process(1 + variance / 2, variance)

    def feature(self, step: int, z: Tensor) -> Tensor:
        """The control that would be exact for N(0, I), and the target's score beside it."""
        return torch.cat([-z, super().feature(step, z)[:, self.target.dim :]], -1)

    def states_to(self, process: sde.Process, end: Tensor, generator: torch.Generator) -> Tensor:
        return sde.noised(1 - process.variance / 2, process.variance, end, generator)

    def reward(self, process: sde.Process, paths: sde.Paths) -> Tensor:
        assert paths.states is not None
        before, after, v = paths.states[:-1], paths.states[1:], process.variance[:, None, None]
        forward, backward = after - (1 + v / 2) * before, before - (1 - v / 2) * after
        steps = ((forward.square() - backward.square()) / (2 * v)).sum((0, 2))
        ends = log_normal(paths.end) - log_normal(before[0])
        return super().reward(process, paths) + ends + steps
