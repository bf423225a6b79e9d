"""Densities for `samplers.py`: the standard ones in other coordinates, and harder shapes.

Each has log Z = 0 or that of the density it is made from. The GARCH model reads its data from the
file that GARCH_JSON names.
"""

import functools
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.distributions import Normal, StudentT

import driftwork
from driftwork.problems.densities.funnel import Funnel
from driftwork.problems.densities.wells import ManyWell

LogDensity = Callable[[Tensor], Tensor]


def distorted(log_density: LogDensity, dim: int, seed: int) -> LogDensity:
    """Rotated, with its axes scaled from 0.01 to 100, and shifted by 100. The Jacobian is 1."""
    generator = torch.Generator().manual_seed(seed)
    turn = torch.linalg.qr(torch.randn(dim, dim, generator=generator, dtype=torch.float64)).Q
    matrix = (
        turn
        * torch.logspace(-2, 2, dim, dtype=torch.float64)[torch.randperm(dim, generator=generator)]
    )
    return lambda x: log_density((x - 100) @ matrix.T)


def _bananas(x: Tensor) -> Tensor:
    first, second = x[:, 0::2], x[:, 1::2]
    return (Normal(0, 1).log_prob(first) + Normal(0, 0.3).log_prob(second - first**2 / 2)).sum(-1)


def heavy_modes(x: Tensor) -> Tensor:
    """8-D: three products of Student's t with 2.5 degrees of freedom, unequal in all."""
    means, widths, shares = x.new_tensor([[-15, 0, 25], [0.3, 3, 1], [0.15, 0.6, 0.25]])
    each = StudentT(2.5, means, widths, validate_args=False).log_prob(x.unsqueeze(-1))
    return (each.sum(1) + shares.log()).logsumexp(-1)


def lognormal_chain(x: Tensor) -> Tensor:
    """20-D: a random walk in log-volatility, and a return at each of its ten steps."""
    level, value = x[:, :10], x[:, 10:]
    walk = Normal(0, 0.7).log_prob(level.diff(dim=1, prepend=0 * level[:, :1]))
    return (walk - (value.square() * (-level).exp() + level + math.log(math.tau)) / 2).sum(-1)


many_well = distorted(ManyWell().double(), 32, 11)
funnel = distorted(Funnel().double(), 10, 12)
bananas = distorted(_bananas, 4, 13)


@functools.cache
def _series() -> dict[str, Any]:
    return json.loads(Path(os.environ["GARCH_JSON"]).read_text())


def _garch_terms(p: Any) -> Tensor:
    y, n = p.mu.new_tensor(_series()["y"]), len(p.mu)
    shock = (y.unsqueeze(-1) - p.mu).square()
    variance = [p.mu.new_full((n,), _series()["sigma1"] ** 2)]
    for inflow in (p.alpha0 + p.alpha1 * shock[:-1]).unbind():
        variance.append(inflow.addcmul(p.beta1, variance[-1]))
    stacked = torch.stack(variance)
    return -(shock / stacked + (math.tau * stacked).log()).T / 2


garch = driftwork.Model(
    {
        "mu": driftwork.real(),
        "alpha0": driftwork.positive(),
        "alpha1": driftwork.interval(0, 1),
        "beta1": driftwork.interval(0, lambda p: 1 - p.alpha1),
    },
    log_likelihood=_garch_terms,
)
