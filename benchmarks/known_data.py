"""Rows whose true log-density is known. None of these is a shipped set."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, distributions

Known = tuple[Tensor, Tensor]


def _drawn(law: distributions.Distribution, n: int) -> Known:
    x = law.sample((n,))
    return x, law.log_prob(x)


def mixture(n: int, dim: int = 8, size: int = 6) -> Known:
    root = 0.4 * torch.randn(size, dim, dim) * (8 / dim) ** 0.5
    parts = distributions.MultivariateNormal(
        2 * torch.randn(size, dim), root @ root.mT + 0.05 * torch.eye(dim)
    )
    weights = distributions.Categorical(torch.rand(size) + 0.3)
    return _drawn(distributions.MixtureSameFamily(weights, parts), n)


def chain(n: int, dim: int = 8) -> Known:
    """Each coordinate is a wave in the one before, with a spread set by the one before that."""
    x, value = _drawn(distributions.MultivariateNormal(torch.zeros(dim), torch.eye(dim)), n)
    for i in range(2, dim):
        spread = 0.35 * (x[:, i - 2].tanh() / 2).exp()
        x[:, i] = 1.3 * (1.5 * x[:, i - 1]).sin() + 0.3 * x[:, i - 2] + spread * x[:, i]
        value -= spread.log()
    return x, value


def lognormal(n: int) -> Known:
    root = 0.4 * torch.randn(6, 6)
    law = distributions.MultivariateNormal(torch.zeros(6), root @ root.T + 0.05 * torch.eye(6))
    z, value = _drawn(law, n)
    return z.exp(), value - z.sum(1)


def rings(n: int) -> Known:
    radii = distributions.Normal(torch.tensor([1.0, 2.0, 3.0]), 0.08)
    law = distributions.MixtureSameFamily(distributions.Categorical(torch.ones(3)), radii)
    (radius, value), turn = _drawn(law, n), math.tau * torch.rand(n)
    x = radius[:, None] * torch.stack([turn.cos(), turn.sin()], 1)
    return x, value - (math.tau * radius).log()


KNOWN: dict[str, Callable[[int], Known]] = {
    "mixture, 8-D": mixture,
    "mixture, 32-D": lambda n: mixture(n, 32, 10),
    "lognormal, 6-D": lognormal,
    "rings, 2-D": rings,
    "chain, 8-D": chain,
}


def known(name: str, n: int, seed: int) -> Known:
    """The seed draws the law's parameters as well as the rows."""
    torch.manual_seed(seed)
    return KNOWN[name](n)
