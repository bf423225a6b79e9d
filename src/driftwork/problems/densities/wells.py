"""Products of double wells. Their exact answers come from quadrature in one dimension."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.options import Dimension
from driftwork.problems.densities.base import Density


class _Well:
    """A density on the line, tabulated on a fine grid."""

    def __init__(self, log_density: Callable[[Tensor], Tensor]) -> None:
        self.grid, self.spacing = torch.linspace(-5, 5, 20_001, dtype=torch.float64), 10 / 20_000
        self.mass = log_density(self.grid).exp()
        self.log_z = math.log(float(self.mass.sum()) * self.spacing)

    def sample(self, n: int, dim: int, generator: torch.Generator) -> Tensor:
        cell = torch.multinomial(self.mass, n * dim, True, generator=generator).view(n, dim)
        return self.grid[cell] + (torch.rand(n, dim, generator=generator) - 0.5) * self.spacing


def _tilted(a: Tensor) -> Tensor:
    square = a.square()
    return square * (6 - square) + a / 2


def _even(a: Tensor) -> Tensor:
    return -(a.square() - 4).square()


class ManyWell(Density):
    """log ρ = Σ over pairs (a, b) of -a⁴ + 6a² + a/2 - b²/2 (Midgley et al., 2023)."""

    def __init__(self, *, dim: Dimension = 32) -> None:
        if dim % 2:
            raise InputError(
                f"target=many_well is made of pairs, so target.dim={dim} must be even."
            )
        super().__init__(dim)
        self.well = _Well(_tilted)
        self.log_z = dim / 2 * (self.well.log_z + math.log(math.tau) / 2)

    def forward(self, x: Tensor) -> Tensor:
        return (_tilted(x[:, 0::2]) - x[:, 1::2].square() / 2).sum(-1)

    def with_score(self, x: Tensor) -> tuple[Tensor, Tensor]:
        a, score = x[:, 0::2].contiguous(), -x
        score[:, 0::2] = a * (12 - 4 * a.square()) + 0.5
        return self.forward(x), score

    def sample(self, n: int, generator: torch.Generator) -> Tensor:
        x = torch.randn(n, self.dim, generator=generator)
        x[:, 0::2] = self.well.sample(n, self.dim // 2, generator)
        return x


class EvenWells(Density):
    """log ρ = -Σ (xᵢ² - 4)², which has 2^`dim` equal modes."""

    def __init__(self, *, dim: Dimension = 5) -> None:
        super().__init__(dim)
        self.well = _Well(_even)
        self.log_z = dim * self.well.log_z

    def forward(self, x: Tensor) -> Tensor:
        return _even(x).sum(-1)

    def sample(self, n: int, generator: torch.Generator) -> Tensor:
        return self.well.sample(n, self.dim, generator)
