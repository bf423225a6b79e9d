"""A target in coordinates where it has about zero mean and unit covariance."""

import math

import torch
from torch import Tensor

from driftwork.core.target import Target
from driftwork.numerics.mixture import Mixture


class Whitened:
    """z = L⁻¹ (x - μ), with μ and L Lᵀ / `sigma`² the moments of `reference`, or of N(0, I)."""

    def __init__(self, target: Target, reference: Mixture | None, sigma: float = 1.0) -> None:
        origin = target.origin()
        mean, scale = reference.moments() if reference else (origin, (origin + 1).diag())
        scale = sigma * scale
        self.target, self.mean, self.scale = target, mean.to(origin), scale.to(origin)
        self.constant = float(scale.diagonal().log().sum()) + target.dim / 2 * math.log(math.tau)

    def to_target(self, z: Tensor) -> Tensor:
        return torch.addmm(self.mean, z.to(self.mean), self.scale.T)

    def from_target(self, x: Tensor) -> Tensor:
        centred = x - self.mean.to(x)
        return torch.linalg.solve_triangular(
            self.scale.to(x), centred.T, upper=False
        ).T.contiguous()

    def mixture(self, reference: Mixture) -> Mixture:
        """`reference` in these coordinates."""
        scale = torch.linalg.solve_triangular(self.scale.double(), reference.scale, upper=False)
        return Mixture(reference.log_weight, self.from_target(reference.mean), scale)

    def reward(self, z: Tensor) -> Tensor:
        """The log-ratio of the whitened target to a standard normal, in float64."""
        return self.target(self.to_target(z)).double() + z.square().sum(-1) / 2 + self.constant

    def reward_with_gradient(self, z: Tensor) -> tuple[Tensor, Tensor]:
        z = z.detach()
        value, score = self.target.with_score(self.to_target(z))
        reward = value.double() + z.square().sum(-1) / 2 + self.constant
        return reward, (score @ self.scale).to(z).add_(z)

    def information(self, x: Tensor) -> Tensor:
        """The Fisher information of each whitened coordinate, from draws `x` of the target."""
        z = self.from_target(x)
        return (self.reward_with_gradient(z)[1] - z).double().square().mean(0)
