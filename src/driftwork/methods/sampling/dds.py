"""The denoising diffusion sampler (Vargas et al., 2023).

The passive chain is an Ornstein-Uhlenbeck process at rest in N(0, I), with exact steps. So the
weights are those of `pis`, and a path to a given end is the same chain run backwards.
"""

from typing import Any, Literal

import torch
from torch import Tensor

from driftwork.core.options import Count, Positive, Share
from driftwork.core.random import normal
from driftwork.core.target import Target
from driftwork.methods.sampling.pis import PIS
from driftwork.numerics import sde

# The share of the variance at the start that is the target's.
_FIRST_SIGNAL = 0.01


class DDS(PIS):
    """The options are described in `conf/model/dds.yaml`."""

    brownian = False

    def __init__(
        self,
        target: Target,
        *,
        loss: Literal["log_variance", "kl"] = "log_variance",
        paths: Count = 256,
        time_steps: Count = 48,
        replay: Share = 0.5,
        width: Count = 64,
        lr: Positive = 0.003,
    ) -> None:
        sizes: dict[str, Any] = {"paths": paths, "time_steps": time_steps, "width": width}
        super().__init__(target, loss=loss, replay=replay, score=True, lr=lr, **sizes)

    def chain(self, times: Tensor) -> sde.Process:
        signal = (_FIRST_SIGNAL**0.5 + (1 - _FIRST_SIGNAL**0.5) * times).square()
        kept = signal[:-1] / signal[1:]
        return sde.linear_process(kept.sqrt(), 1 - kept)

    def start(self, n: int, generator: torch.Generator) -> Tensor:
        return normal((n, self.target.dim), self.network.frequencies, generator)

    def states_to(self, process: sde.Process, end: Tensor, generator: torch.Generator) -> Tensor:
        return sde.noised((1 - process.variance).sqrt(), process.variance, end, generator)
