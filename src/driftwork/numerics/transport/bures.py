"""Transport between Gaussians, in closed form, with or without entropy."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from driftwork.numerics.transport.points import as_pair, as_points, as_weights, moments


def bridge_matrix(first: Tensor, second: Tensor, epsilon: float) -> Tensor:
    """The S > 0 with S Σ₀ S + ε S = Σ₁, for covariances `(..., d, d)`.

    The coupling is y - m₁ = S (x - m₀) + noise of covariance ε S. At ε = 0 that is Bures's map.
    """
    root = _factor(second)
    vectors, sizes, _ = torch.linalg.svd(root.mT @ _factor(first))
    scale = epsilon / 2 + (sizes.square() + epsilon**2 / 4).sqrt()
    # With no entropy, a direction in which one side has no spread cannot be stretched.
    inverse = scale.reciprocal().where(scale > 1e-14 * scale.amax(-1, keepdim=True), 0.0)
    half = root @ vectors
    return (half * (1 / scale if epsilon else inverse).unsqueeze(-2)) @ half.mT


def _factor(covariance: Tensor) -> Tensor:
    """Found from the correlations, so that a narrow column is not lost beside a wide one."""
    spread = covariance.diagonal(dim1=-2, dim2=-1).clamp_min(0).sqrt().unsqueeze(-1)
    values, vectors = torch.linalg.eigh((covariance / spread / spread.mT).nan_to_num(0.0, 0.0, 0.0))
    return spread * vectors * values.where(values > 1e-12, 0.0).sqrt().unsqueeze(-2)


def root_of(covariance: Tensor) -> Tensor:
    """The symmetric square root."""
    values, vectors = torch.linalg.eigh(covariance)
    return (vectors * values.clamp_min(0).sqrt().unsqueeze(-2)) @ vectors.mT


@dataclass(frozen=True)
class GaussianMap:
    """x ↦ `end` + `matrix` (x - `start`), and the W2 `distance` between the two Gaussians."""

    start: Tensor
    end: Tensor
    matrix: Tensor
    distance: float

    def __call__(self, points: Any, time: float = 1.0) -> Tensor:
        x = as_points(points, "points", len(self.start))
        return x.lerp((self.end + (x - self.start) @ self.matrix).to(x), time)


def gaussian_map(x: Any, y: Any, a: Any = None, b: Any = None) -> GaussianMap:
    """The optimal map between Gaussians with the moments of two sets (Olkin and Pukelsheim, 1982).

    It is x ↦ m₁ + S (x - m₀), where S Σ₀ S = Σ₁. The arguments are those of `sinkhorn`.
    """
    x, y = as_pair(x, y)
    start, first = moments(x, as_weights(a, x, "a"))
    end, second = moments(y, as_weights(b, y, "b"))
    matrix = bridge_matrix(first, second, 0.0)
    spread = (first + second - 2 * matrix @ first).trace().clamp_min(0)
    return GaussianMap(start, end, matrix, float((start - end).square().sum() + spread) ** 0.5)
