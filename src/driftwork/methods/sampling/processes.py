"""Reference processes: the uncontrolled chains that a sampler on an SDE steers to N(0, I)."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from driftwork.core.random import normal
from driftwork.methods.sampling.mixture_control import MixtureControl
from driftwork.numerics import sde
from driftwork.numerics.gaussians import log_normal
from driftwork.numerics.mixture import Mixture

Guide = Callable[[int, Tensor], Tensor]
# The share of the variance at the start that is the target's, and the cosine schedule's offset.
_FIRST_SIGNAL, _OFFSET = 0.01, 0.008


class ReferenceProcess:
    """A forward chain P⁰ from N(0, `spread`² I), and a backward chain B from a given end z_K."""

    spread = 1.0

    def chain(self, times: Tensor) -> sde.Process:
        """P⁰ on a grid of times in [0, 1]."""
        return sde.Process(times, times.diff())

    def states_to(self, chain: sde.Process, end: Tensor, generator: torch.Generator) -> Tensor:
        """States `(K + 1, n, d)` drawn from B."""
        raise NotImplementedError(f"{type(self).__name__} has no backward chain.")

    def correction(self, chain: sde.Process, states: Tensor) -> Tensor | float:
        """log N(z_K; 0, I) B / P⁰ of paths. It is zero if P⁰ ends in N(0, I), and B reverses it."""
        return 0.0

    def guide(self, mixture: Mixture | None, times: Tensor) -> Guide | None:
        """A fixed control of (step, z), to which the network is added, from the warm-up's fit."""
        return None


@dataclass(frozen=True)
class Brownian(ReferenceProcess):
    """dz = √(1 − `spread`²) dW, from the origin by default. B is the Brownian bridge."""

    spread: float = 0.0

    def chain(self, times: Tensor) -> sde.Process:
        return sde.Process(times, (1 - self.spread**2) * times.diff())

    def states_to(self, chain: sde.Process, end: Tensor, generator: torch.Generator) -> Tensor:
        share = self.spread**2
        noise = math.sqrt(share * (1 - share)) * normal(end.shape, end, generator) if share else 0
        return sde.bridge_states(chain, share * end + noise, end, generator)

    def guide(self, mixture: Mixture | None, times: Tensor) -> Guide | None:
        if self.spread or not mixture or len(mixture.mean) == 1:
            return None
        return MixtureControl(mixture, times[:-1])


@dataclass(frozen=True)
class OrnsteinUhlenbeck(ReferenceProcess):
    """z' = √(1 − α) z + √α ξ, which is stationary and is its own reversal.

    Args:
        total_noise: Σ α on the schedule √α ∝ cos²(π t / 2). None: the share of the end's standard
            deviation that is left at time t falls linearly, to a tenth at the start.
    """

    total_noise: float | None = None

    def chain(self, times: Tensor) -> sde.Process:
        if self.total_noise:
            alpha = (math.pi / 2 * (times[:-1] + _OFFSET) / (1 + _OFFSET)).cos().pow(4)
            kept = (1 - self.total_noise * alpha / alpha.sum()).clamp_min(0)
        else:
            signal = (_FIRST_SIGNAL**0.5 + (1 - _FIRST_SIGNAL**0.5) * times).square()
            kept = signal[:-1] / signal[1:]
        return sde.linear_process(kept.sqrt(), 1 - kept)

    def states_to(self, chain: sde.Process, end: Tensor, generator: torch.Generator) -> Tensor:
        return sde.noised((1 - chain.variance).sqrt(), chain.variance, end, generator)


@dataclass(frozen=True)
class VariancePreserving(ReferenceProcess):
    """B takes Euler steps of dz = −β z dt / 2 + √β dW, and P⁰ has the opposite drift.

    β rises linearly from `beta_min` at the target to `beta_max` at the start.
    """

    beta_min: float = 0.05
    beta_max: float = 10.0

    def chain(self, times: Tensor) -> sde.Process:
        left = 1 - (times[1:] + times[:-1]) / 2
        beta = self.beta_min + (self.beta_max - self.beta_min) * left
        variance = (beta * times.diff()).clamp_max(1)
        return sde.linear_process(1 + variance / 2, variance)

    def states_to(self, chain: sde.Process, end: Tensor, generator: torch.Generator) -> Tensor:
        return sde.noised(1 - chain.variance / 2, chain.variance, end, generator)

    def correction(self, chain: sde.Process, states: Tensor) -> Tensor:
        before, after, v = states[:-1], states[1:], chain.variance[:, None, None]
        steps = sde.log_reversal(after - (1 + v / 2) * before, before - (1 - v / 2) * after, v)
        return log_normal(after[-1]) - log_normal(before[0]) + steps

    def guide(self, mixture: Mixture | None, times: Tensor) -> Guide:
        """The control that would be exact for N(0, I)."""
        return lambda step, z: -z
