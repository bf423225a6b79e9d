"""Tilting a generator by a reward, with no gradients: annealing in the space of its noise."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.random import normal, uniform
from driftwork.numerics import weights

_MOST_STAGES, _LEAST_MOVES, _MOST_MOVES = 40, 3, 12


@dataclass(frozen=True)
class TiltedNoise:
    """Equally weighted `noise`.

    Attributes:
        power: Of exp(reward), as far as annealing got.
        moved: The share of the points that moved after the last resampling.
        pull: The KL divergence from the plain normal, in nats.
    """

    noise: Tensor
    power: float
    moved: float
    pull: float


def tilt(
    reward: Callable[[Tensor], Tensor], noise: Tensor, generator: torch.Generator
) -> TiltedNoise:
    """From standard normals `(n, d)` to draws from N(z) exp(reward(z)), by sequential Monte Carlo.

    Its moves are preconditioned Crank-Nicolson steps, which do not slow down with the dimension.
    """
    value, power, step, n = reward(noise), 0.0, 0.7, len(noise)
    if not value.isfinite().any():
        raise InputError(f"The reward is -inf at all of {n:,} draws, so it gives no direction.")
    log_z = 0.0
    for _ in range(_MOST_STAGES):
        increment = weights.next_increment(value, 1 - power, 0.5)
        log_z += float(weights.log_mean(increment * value))
        chosen = weights.equalise(torch.arange(n).to(noise.device), increment * value, n, generator)
        noise, value, power = noise[chosen], value[chosen], power + increment
        # Steps keep a Gaussian like the particles, rather than the prior that they have left.
        mean, std = noise.mean(0), noise.std(0).clamp(0.02, 1)
        unmoved = std > 1 - 3 * n**-0.5
        mean, std = mean * (mean.abs() > 5 * n**-0.5), std.masked_fill(unmoved, 1)
        moved = torch.zeros_like(value, dtype=torch.bool)
        for move in range(1, _MOST_MOVES + 1):
            old = (noise - mean) / std
            new = (1 - step**2) ** 0.5 * old + step * normal(noise.shape, noise, generator)
            proposal = mean + std * new
            proposed = reward(proposal)
            prior = (noise.square() - proposal.square() + new.square() - old.square()).sum(-1) / 2
            accept = uniform((n,), value, generator).log() < power * (proposed - value) + prior
            noise = torch.where(accept.unsqueeze(-1), proposal, noise)
            value, moved = torch.where(accept, proposed, value), moved | accept
            step = min(step * 4 ** (float(accept.double().mean()) - 0.4), 1.0)
            if move >= _LEAST_MOVES and moved.double().mean() > (0.99 if power >= 1 else 0.9):
                break
        if power >= 1 - 1e-9:
            break
    return TiltedNoise(
        noise, power, float(moved.double().mean()), power * float(value.mean()) - log_z
    )
