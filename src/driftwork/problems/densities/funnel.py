"""Neal's funnel."""

import math

import torch
from torch import Tensor

from driftwork.core.options import Dimension, Positive
from driftwork.problems.densities.base import Density


class Funnel(Density):
    """Neal's (2003) funnel: x₀ ~ N(0, `variance`), and the others ~ N(0, variance e^x₀)."""

    log_z = 0.0

    def __init__(self, *, dim: Dimension = 10, variance: Positive = 9.0) -> None:
        super().__init__(dim)
        self.variance = variance

    def forward(self, x: Tensor) -> Tensor:
        first, rest = x[:, 0], x[:, 1:]
        # The clamp keeps float32 finite, far below any mass.
        spread = rest.square().sum(-1) * (-first).clamp_max(80).exp()
        constant = self.dim * math.log(math.tau) + math.log(self.variance)
        return -(first.square() / self.variance + spread + (self.dim - 1) * first + constant) / 2

    def sample(self, n: int, generator: torch.Generator) -> Tensor:
        x = torch.randn(n, self.dim, generator=generator)
        x[:, 0] *= math.sqrt(self.variance)
        x[:, 1:] *= (x[:, :1] / 2).exp()
        return x
