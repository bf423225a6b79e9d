"""Coaching effects in eight schools (Rubin, 1981), as an example of a `Model`.

It is written as the model is usually stated, which makes a funnel: the effects close in on their
mean as their spread goes to zero.
"""

import functools
import math
from typing import Any

import torch
from torch import Tensor

from driftwork.problems.densities.parameters import Model, positive, real
from driftwork.problems.densities.posterior import Posterior

EFFECTS = [28.0, 8.0, -3.0, 7.0, -1.0, 1.0, 18.0, 12.0]
ERRORS = [15.0, 10.0, 16.0, 11.0, 9.0, 11.0, 10.0, 18.0]


def _normal(x: Tensor, mean: Tensor | float, std: Tensor) -> Tensor:
    return -((x - mean) / std).square() / 2 - std.log() - math.log(math.tau) / 2


def _log_prior(p: Any) -> Tensor:
    half_cauchy = math.log(2 / (5 * math.pi)) - (p.tau / 5).square().log1p()
    effects = _normal(p.theta, p.mu.unsqueeze(-1), p.tau.unsqueeze(-1)).sum(-1)
    return _normal(p.mu, 0.0, p.mu.new_full((), 5.0)) + half_cauchy + effects


@functools.cache
def _measured(dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor([EFFECTS, ERRORS], dtype=dtype, device=device)


def _log_likelihood(p: Any) -> Tensor:
    effects, errors = _measured(p.theta.dtype, p.theta.device)
    return _normal(effects, p.theta, errors)


MODEL = Model(
    {"mu": real(), "tau": positive(), "theta": real(8)},
    log_prior=_log_prior,
    log_likelihood=_log_likelihood,
    observables=lambda p: {"first_is_best": p.theta.argmax(-1) == 0},
)


class EightSchools(Posterior):
    """Rubin (1981): μ ~ N(0, 5²), τ ~ half-Cauchy(5), θⱼ ~ N(μ, τ²), and yⱼ ~ N(θⱼ, σⱼ²)."""

    def __init__(self) -> None:
        super().__init__(source=MODEL)
