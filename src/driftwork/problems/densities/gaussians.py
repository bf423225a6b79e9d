"""A correlated Gaussian and mixtures of round ones. All are normalised."""

import math
from typing import Annotated

import torch
from annotated_types import Interval
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.options import Dimension, Positive
from driftwork.problems.densities.base import Density, per_coordinate


class Gaussian(Density):
    """N(`mean`, Σ), with Σᵢⱼ = `std`ᵢ `std`ⱼ `correlation`^|i - j|. One number serves all axes."""

    log_z = 0.0
    mean: Tensor
    scale: Tensor
    whitening: Tensor

    def __init__(
        self,
        *,
        dim: Dimension = 4,
        mean: float | list[float] = 1.0,
        std: Positive | list[Positive] = 2.0,
        correlation: Annotated[float, Interval(gt=-1, lt=1)] = 0.7,
    ) -> None:
        super().__init__(dim)
        index = torch.arange(dim, dtype=torch.float64)
        factor = torch.linalg.cholesky(correlation ** (index - index.unsqueeze(-1)).abs())
        scale = per_coordinate(std, dim, "target.std").unsqueeze(-1) * factor
        self.register_buffer("mean", per_coordinate(mean, dim, "target.mean"))
        self.register_buffer("scale", scale)
        self.register_buffer("whitening", scale.inverse())
        self.constant = -float(scale.diagonal().log().sum()) - dim / 2 * math.log(math.tau)

    def forward(self, x: Tensor) -> Tensor:
        return self.constant - ((x - self.mean) @ self.whitening.T).square().sum(-1) / 2

    def sample(self, n: int, generator: torch.Generator) -> Tensor:
        noise = torch.randn(n, self.dim, generator=generator, dtype=self.mean.dtype)
        return self.mean.cpu() + noise @ self.scale.cpu().T


class GaussianMixture(Density):
    """Σₖ wₖ N(`means`ₖ, `std`ₖ² I). `std` and `weights` are one for all, or one each."""

    log_z = 0.0
    means: Tensor
    std: Tensor
    weights: Tensor

    def __init__(
        self,
        *,
        means: list[list[float]],
        std: Positive | list[Positive] = 1.0,
        weights: Positive | list[Positive] = 1.0,
    ) -> None:
        if len({len(mean) for mean in means}) != 1 or not means[0]:
            raise InputError("target.means must be a list of points of one length: [[0,0],[3,1]].")
        super().__init__(len(means[0]))
        self.register_buffer("means", torch.tensor(means, dtype=torch.float64))
        for name, value in {"std": std, "weights": weights}.items():
            if isinstance(value, list) and len(value) != len(means):
                raise InputError(f"target.{name} has {len(value)} entries for {len(means)} means.")
            self.register_buffer(name, per_coordinate(value, len(means), name))
        self.weights /= self.weights.sum()
        self.batch = max(64, 2**20 // self.means.numel())

    def forward(self, x: Tensor) -> Tensor:
        r2 = (x.unsqueeze(-2) - self.means).square().sum(-1) / self.std.square()
        joint = self.weights.log() - self.dim * (math.sqrt(math.tau) * self.std).log() - r2 / 2
        # Far components are cut off, because denormal numbers are very slow on a CPU.
        return joint.clamp_min(joint.detach().amax(-1, keepdim=True) - 40).logsumexp(-1)

    def sample(self, n: int, generator: torch.Generator) -> Tensor:
        which = torch.multinomial(self.weights.cpu(), n, True, generator=generator)
        noise = torch.randn(n, self.dim, generator=generator, dtype=self.means.dtype)
        return self.means.cpu()[which] + self.std.cpu()[which, None] * noise


class GMM25(GaussianMixture):
    """Means on {-10, -5, 0, 5, 10}², covariance 0.3 I."""

    def __init__(self) -> None:
        line = [-10.0, -5.0, 0.0, 5.0, 10.0]
        super().__init__(means=[[a, b] for a in line for b in line], std=math.sqrt(0.3))


class GMM40(GaussianMixture):
    """Forty means uniform in (-40, 40)^d, with std softplus(1), as in Midgley et al. (2023)."""

    def __init__(self, *, dim: Dimension = 2) -> None:
        unit = torch.rand(40, dim, generator=torch.Generator().manual_seed(0), dtype=torch.float32)
        super().__init__(means=(80 * (unit - 0.5)).tolist(), std=math.log1p(math.e))
