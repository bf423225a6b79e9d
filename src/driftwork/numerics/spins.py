"""Spins of ±1: all their states if they are few, and otherwise draws of a pairwise model."""

import torch
from torch import Tensor

from driftwork.core.random import uniform
from driftwork.numerics import weights

_KEEP, _SWEEPS_AT_END = 0.7, 8


def all_states(dim: int, device: torch.device | str = "cpu") -> Tensor:
    """`(2^dim, dim)`, of ±1 in float64."""
    bits = torch.arange(2**dim, device=device)[:, None] >> torch.arange(dim, device=device) & 1
    return bits.double() * 2 - 1


def annealed_spins(fields: Tensor, couplings: Tensor, n: int, generator: torch.Generator) -> Tensor:
    """`(n, d)` from exp(h · σ + σ J σ / 2), by tempering a population from fair coins.

    The samplers' Gibbs move evaluates the whole target for each colour. With dense couplings each
    spin is a colour, and taking one row of J for it is d times cheaper.
    """
    h, j = fields.float()[:, None], couplings.float()
    spins, beta = (uniform((len(h), n), h, generator) < 0.5).float() * 2 - 1, 0.0

    def sweep(times: int) -> None:
        for _ in range(times):
            levels = uniform(spins.shape, h, generator).logit_().div_(2 * beta).sub_(h)
            for spin, row, level in zip(spins, j, levels, strict=True):
                spin.copy_(row @ spins > level).mul_(2).sub_(1)

    while beta < 1:
        log_prob = (spins * (h + j @ spins / 2)).sum(0).double()
        change = weights.next_increment(log_prob, 1 - beta, _KEEP)
        beta = 1.0 if change == 1 - beta else beta + change
        spins = spins[:, weights.resample(change * log_prob, n, generator)]
        sweep(2)
    sweep(_SWEEPS_AT_END)
    return spins.T[torch.randperm(n, generator=generator, device=h.device)].to(fields)
