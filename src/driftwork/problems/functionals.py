"""The options of `functional=`: free energies whose gradient flows are followed."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.functional import FreeEnergy
from driftwork.core.options import Dimension, Function, NonNegative, Positive
from driftwork.core.random import normal, stream
from driftwork.problems.checked import tried
from driftwork.problems.densities.base import per_coordinate


class Functional:
    """Methods get only `given`; the exact answers are for the evaluation."""

    def __init__(
        self,
        dim: int,
        mean: float | list[float],
        std: float | list[float],
        horizon: float,
        temperature: float,
        **terms: Any,
    ) -> None:
        centre = per_coordinate(mean, dim, "functional.mean")
        spread = per_coordinate(std, dim, "functional.std")
        self.given = FreeEnergy(centre, spread, horizon, temperature, **terms)

    def exact(self, time: float) -> tuple[Tensor, Tensor] | None:
        """Each coordinate's mean and standard deviation, where they are known."""
        return None


class OrnsteinUhlenbeck(Functional):
    """V = `stiffness` |x|² / 2 and W = `attraction` |x - y|² / 2."""

    def __init__(
        self,
        *,
        dim: Dimension = 1,
        stiffness: Positive = 1.0,
        attraction: NonNegative = 0.0,
        temperature: NonNegative = 1.0,
        mean: float | list[float] = 2.0,
        std: Positive | list[Positive] = 0.5,
        horizon: Positive = 2.0,
    ) -> None:
        self.rates = stiffness, stiffness + attraction
        super().__init__(
            dim, mean, std, horizon, temperature,
            potential=_spring(stiffness), interaction=_spring(attraction),
        )  # fmt: skip

    def exact(self, time: float) -> tuple[Tensor, Tensor]:
        (slow, fast), given = self.rates, self.given
        rest = given.temperature / fast
        variance = rest + (given.std.square() - rest) * math.exp(-2 * fast * time)
        return given.mean * math.exp(-slow * time), variance.sqrt()


class Bistable(Functional):
    """V = Σ (xᵢ² - 1)², and a spring between any two particles. Cold, they all choose one well."""

    def __init__(
        self,
        *,
        dim: Dimension = 2,
        attraction: NonNegative = 0.5,
        temperature: NonNegative = 0.4,
        mean: float | list[float] = 0.1,
        std: Positive | list[Positive] = 0.3,
        horizon: Positive = 2.0,
    ) -> None:
        super().__init__(
            dim, mean, std, horizon, temperature,
            potential=lambda x: (x.square() - 1).square().sum(-1), interaction=_spring(attraction),
        )  # fmt: skip


class PorousMedium(Functional):
    """Entropy alone, with the mobility ρ^`power`: ∂ρ/∂t = Δρ^`power` / `power`."""

    def __init__(
        self,
        *,
        dim: Dimension = 1,
        power: Positive = 2.0,
        std: Positive | list[Positive] = 0.3,
        horizon: Positive = 2.0,
    ) -> None:
        super().__init__(dim, 0.0, std, horizon, 1.0, mobility=lambda density: density**power)


class TwoLayer(Functional):
    """A particle is a neuron (w, a, b), and their mean of w tanh(a s + b) is fitted to sin 2s."""

    def __init__(
        self,
        *,
        decay: NonNegative = 0.0001,
        temperature: NonNegative = 0.0001,
        horizon: Positive = 200.0,
    ) -> None:
        def loss(x: Tensor) -> Tensor:
            inputs = torch.linspace(-2, 2, 41).to(x)
            outputs = x[:, 0] @ (x[:, 1:2] * inputs + x[:, 2:]).tanh() / len(x)
            return (outputs - (2 * inputs).sin()).square().mean() / 2

        super().__init__(
            3, 0.0, 1.0, horizon, temperature, potential=_spring(decay), collective=loss
        )


class PythonFunctional(Functional):
    """The user's terms of a `FreeEnergy`, each a function or FILE.py:NAME."""

    def __init__(
        self,
        *,
        dim: Dimension,
        potential: Function = None,
        interaction: Function = None,
        collective: Function = None,
        mobility: Function = None,
        temperature: NonNegative = 1.0,
        mean: float | list[float] = 0.0,
        std: Positive | list[Positive] = 1.0,
        horizon: Positive = 1.0,
    ) -> None:
        super().__init__(dim, mean, std, horizon, temperature)
        x = self.given.mean + self.given.std * normal((dim + 31, dim), self.given.mean, stream(0))
        gaps = x - x.roll(1, 0)
        rows, densities = (len(x),), torch.logspace(-3, -0.5, len(x)).double()
        wanted = {
            "potential": (potential, rows, x),
            "interaction": (interaction, rows, gaps),
            "collective": (collective, (), x),
            "mobility": (mobility, rows, densities),
        }
        terms: dict[str, Any] = {
            name: tried(source, f"functional.{name}", shape, example)
            for name, (source, shape, example) in wanted.items()
            if source is not None
        }
        self.given = given = replace(self.given, **terms)
        if (pair := given.interaction) and not pair(gaps).allclose(pair(-gaps), 1e-4):
            raise InputError("functional.interaction must be the same at x - y and at y - x.")
        if given.mobility and given.mobility(densities).min() < 0:
            raise InputError("functional.mobility must not be negative.")


def _spring(stiffness: float) -> Any:
    return (lambda x: stiffness / 2 * x.square().sum(-1)) if stiffness else None
