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

from driftwork.numerics.interpolation import hats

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
    """x_t = α(t) x₁ + σ(t) x₀, where α / σ rises with t (Albergo et al., 2023).

    A subclass need only write `levels`.
    """

    @abstractmethod
    def levels(self, t: Tensor) -> Pair:
        """α and σ."""

    def rates(self, t: Tensor) -> Pair:
        """Their derivatives in time: by autograd, short of t = 1, where σ may be a root of zero."""
        return torch.func.jvp(self.levels, (t.clamp_max(1 - 1e-6),), (torch.ones_like(t),))[1]

    def angle(self, t: Tensor) -> Tensor:
        return torch.atan2(*self.levels(t))

    def time(self, angle: Tensor) -> Tensor:
        """The inverse of `angle`, by linear interpolation."""
        times = torch.linspace(0, 1, 257, dtype=angle.dtype, device=angle.device)
        return (hats(angle, self.angle(times)) @ times).view_as(angle)

    def radius(self, t: Tensor) -> Tensor:
        return torch.hypot(*self.levels(t))

    def predict(self, field: Field, t: Tensor, x: Tensor) -> Prediction:
        angle, u = self.angle(t), x / self.radius(t)
        return Prediction(angle, u, field(angle, u))

    def velocity(self, field: Field, t: Tensor, x: Tensor) -> Tensor:
        return self.to_velocity(t, self.predict(field, t, x))

    def to_velocity(self, t: Tensor, prediction: Prediction) -> Tensor:
        """dx/dt = α' E[x₁ | u] + σ' E[x₀ | u]."""
        rise, fall = self.rates(t)
        return rise * prediction.denoiser + fall * prediction.noise

    def from_velocity(self, t: Tensor, u: Tensor, velocity: Tensor) -> Tensor:
        """du/dφ: the velocity less the growth of the radius, for each unit of angle."""
        (alpha, sigma), (rise, fall) = self.levels(t), self.rates(t)
        turning = torch.hypot(alpha, sigma) * velocity - (alpha * rise + sigma * fall) * u
        return turning / (sigma * rise - alpha * fall)

    def score(self, field: Field, t: Tensor, x: Tensor) -> Tensor:
        """∇ log p_t, for t < 1. It holds only if noise and data were paired independently."""
        return -self.predict(field, t, x).noise / self.levels(t)[1]

    def example(self, t: Tensor, start: Tensor, end: Tensor, spare: Tensor) -> Prediction:
        """A point between noise and data, with the target of v-prediction.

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
        u = (t * end + (1 - t) * (start + t * spare)) / self.radius(t)
        velocity = end - start + (1 - 2 * t) * spare
        return Prediction(self.angle(t), u, self.from_velocity(t, u, velocity))


@dataclass(frozen=True)
class VariancePreserving(Interpolant):
    """The Ornstein-Uhlenbeck process whose rate β goes from `low` at the data to `high`, linearly.

    α = exp(-∫β/2) and α² + σ² = 1 (Song et al., 2021).
    """

    low: float = 0.0
    high: float = 20.0

    def levels(self, t: Tensor) -> Pair:
        decay = (self.high - self.low) / 4 * (1 - t).square() + self.low / 2 * (1 - t)
        return (-decay).exp(), (-(-2 * decay).expm1()).sqrt()


class VarianceExploding(Interpolant):
    """Brownian motion, with α = 1 and σ = 80 (1 - t)⁷ as in EDM (Karras et al., 2022)."""

    def levels(self, t: Tensor) -> Pair:
        return torch.ones_like(t), 80 * (1 - t) ** 7


def standing_still(angle: Tensor, u: Tensor) -> Tensor:
    """The field of pairs with x₁ = x₀. Pairs that are close differ little from it."""
    sin, cos = angle.sin(), angle.cos()
    return u * ((cos - sin) / (cos + sin))
