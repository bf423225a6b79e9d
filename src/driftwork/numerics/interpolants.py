"""Paths x_t = α(t) x₁ + σ(t) x₀ from noise x₀ to data x₁, and the one object learned on them.

Divided by its radius √(α² + σ²), every such path is u = sin φ x₁ + cos φ x₀, with tan φ = α / σ.
A `Field` gives the mean of du/dφ at (φ, u). For data of unit variance its input and its regression
target have unit variance at every noise level, which is the preconditioning of EDM (Karras et al.,
2022), and it is finite at both ends. Velocity, score, noise and denoiser all follow from it.
"""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

# The angle is a scalar or `(n, 1)`.
Field = Callable[[Tensor, Tensor], Tensor]
Pair = tuple[Tensor, Tensor]
QUARTER = math.pi / 2


@dataclass(frozen=True)
class Prediction:
    """The value `v` of a field at a point `u` of unit radius, in each of its forms."""

    angle: Tensor
    u: Tensor
    v: Tensor

    @property
    def denoiser(self) -> Tensor:
        """E[x₁ | u]."""
        return self.angle.sin() * self.u + self.angle.cos() * self.v

    @property
    def noise(self) -> Tensor:
        """E[x₀ | u]."""
        return self.angle.cos() * self.u - self.angle.sin() * self.v


class Interpolant(ABC):
    @abstractmethod
    def levels(self, t: Tensor) -> Pair:
        """α and σ."""

    @abstractmethod
    def rates(self, t: Tensor) -> Pair:
        """Their derivatives in time."""

    def angle(self, t: Tensor) -> Tensor:
        return torch.atan2(*self.levels(t))

    def predict(self, field: Field, t: Tensor, x: Tensor) -> Prediction:
        angle, u = self.angle(t), x / torch.hypot(*self.levels(t))
        return Prediction(angle, u, field(angle, u))

    def velocity(self, field: Field, t: Tensor, x: Tensor) -> Tensor:
        prediction, (rise, fall) = self.predict(field, t, x), self.rates(t)
        return rise * prediction.denoiser + fall * prediction.noise

    def score(self, field: Field, t: Tensor, x: Tensor) -> Tensor:
        """∇ log p_t, for t < 1. It holds only if noise and data were paired independently."""
        return -self.predict(field, t, x).noise / self.levels(t)[1]

    def example(self, t: Tensor, start: Tensor, end: Tensor, spare: Tensor) -> Prediction:
        """A point between noise and data, with the turn that a field is regressed on.

        `spare` is a second standard normal, for a path that is noisy between its ends.
        """
        angle = self.angle(t)
        sin, cos = angle.sin(), angle.cos()
        return Prediction(angle, sin * end + cos * start, cos * end - sin * start)

    def stretch(self, finest: float) -> float:
        """The p for which t = 1 - (1 - q)^p spends the last 30% of q below the noise `finest`."""
        left = torch.logspace(-8, -0.01, 400, dtype=torch.float64)
        reached = left[(self.angle(1 - left).tan() * finest - 1).abs().argmin()]
        return float(reached.log()) / math.log(0.3)


class Linear(Interpolant):
    """α = t and σ = 1 - t."""

    def levels(self, t: Tensor) -> Pair:
        return t, 1 - t

    def rates(self, t: Tensor) -> Pair:
        return torch.ones_like(t), -torch.ones_like(t)

    def time(self, angle: Tensor) -> Tensor:
        return angle.sin() / (angle.sin() + angle.cos())


class Trigonometric(Interpolant):
    """α = sin(πt/2) and σ = cos(πt/2)."""

    def levels(self, t: Tensor) -> Pair:
        return (QUARTER * t).sin(), (QUARTER * (1 - t)).sin()

    def rates(self, t: Tensor) -> Pair:
        alpha, sigma = self.levels(t)
        return QUARTER * sigma, -QUARTER * alpha

    def time(self, angle: Tensor) -> Tensor:
        return angle / QUARTER


class Noisy(Interpolant):
    """x_t = t x₁ + (1 - t) x₀ + t (1 - t) z, with a second standard normal z."""

    def levels(self, t: Tensor) -> Pair:
        return t, (1 - t) * (1 + t * t).sqrt()

    def rates(self, t: Tensor) -> Pair:
        return torch.ones_like(t), (t - 1 - 2 * t * t) / (1 + t * t).sqrt()

    def example(self, t: Tensor, start: Tensor, end: Tensor, spare: Tensor) -> Prediction:
        (alpha, sigma), (rise, fall) = self.levels(t), self.rates(t)
        radius = torch.hypot(alpha, sigma)
        u = (t * end + (1 - t) * (start + t * spare)) / radius
        velocity = end - start + (1 - 2 * t) * spare
        # The velocity less the growth of the radius, for each unit of angle.
        v = (radius * velocity - (alpha * rise + sigma * fall) * u) / (sigma * rise - alpha * fall)
        return Prediction(self.angle(t), u, v)


class VariancePreserving(Interpolant):
    """The Ornstein-Uhlenbeck process with rate β = 20 s, at s = 1 - t."""

    def levels(self, t: Tensor) -> Pair:
        decay = 5 * (1 - t).square()
        return (-decay).exp(), (-(-2 * decay).expm1()).sqrt()

    def rates(self, t: Tensor) -> Pair:
        alpha, sigma = self.levels(t)
        rise = 10 * (1 - t) * alpha
        return rise, torch.where(sigma > 0, -alpha * rise / sigma, -math.sqrt(10))


class VarianceExploding(Interpolant):
    """Brownian motion, with σ = 80 (1 - t)⁷ as in EDM."""

    def levels(self, t: Tensor) -> Pair:
        return torch.ones_like(t), 80 * (1 - t) ** 7

    def rates(self, t: Tensor) -> Pair:
        return torch.zeros_like(t), -560 * (1 - t) ** 6


def standing_still(angle: Tensor, u: Tensor) -> Tensor:
    """The field of pairs with x₁ = x₀. Pairs that are close differ little from it."""
    sin, cos = angle.sin(), angle.cos()
    return u * ((cos - sin) / (cos + sin))
