"""Systems of identical particles. They live in the subspace of zero centre of mass."""

from abc import abstractmethod
from collections.abc import Mapping
from typing import Annotated, Any

import torch
from annotated_types import Interval
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.options import Function, Positive
from driftwork.core.particles import Particles
from driftwork.core.random import normal, stream
from driftwork.core.target import Target
from driftwork.problems.densities.base import Density
from driftwork.problems.densities.user_function import UserFunction
from driftwork.problems.user_code import load_callable

Bodies = Annotated[int, Interval(ge=2, le=64)]
Space = Annotated[int, Interval(ge=1, le=3)]


class ParticleSystem(Density):
    """Draws have the columns x0, y0, z0, x1 and so on, and their energy is an observable."""

    plotted, by_observables = False, True
    particles: Particles
    temperature: float

    def __init__(self, count: int, space: int, temperature: float = 1.0) -> None:
        particles = Particles(count, space)
        super().__init__(particles.dim, [f"{a}{i}" for i in range(count) for a in "xyz"[:space]])
        self.particles, self.temperature = particles, temperature

    def to_user(self, x: Tensor) -> Tensor:
        return self.particles.positions(x).flatten(1)

    def in_user_units(self, x: Tensor) -> Tensor:
        return self(self.particles.coordinates(x.view(len(x), -1, self.particles.space)))

    def observe(self, x: Tensor) -> Mapping[str, Any]:
        return {
            "energy": -self.temperature * self.in_user_units(x),
            "radius_of_gyration": x.norm(dim=-1) / self.particles.count**0.5,
        }


class PairSystem(ParticleSystem):
    """Its energy is a sum over pairs."""

    batch = 1024

    @abstractmethod
    def pair(self, square: Tensor) -> tuple[Tensor, Tensor]:
        """A pair's energy, and its derivative, as functions of the squared distance."""

    def forward(self, x: Tensor) -> Tensor:
        return self.with_score(x)[0]

    def with_score(self, x: Tensor) -> tuple[Tensor, Tensor]:
        separator = self.particles.separator(x)
        between = (separator @ x.T).view(self.particles.space, -1, len(x))
        energy, slope = self.pair(between.square().sum(0))
        force = (between * slope).flatten(0, 1).T @ separator
        return energy.sum(0) / -self.temperature, force * (-2 / self.temperature)


class DoubleWells(PairSystem):
    """DW-4 of Köhler et al. (2020): each pair has the energy 0.9 (d - 4)⁴ - 4 (d - 4)².

    There are `count` particles in `space` dimensions, and log ρ = -energy / `temperature`.
    """

    def __init__(self, *, count: Bodies = 4, space: Space = 2, temperature: Positive = 1.0) -> None:
        super().__init__(count, space, temperature)

    def pair(self, square: Tensor) -> tuple[Tensor, Tensor]:
        distance = square.sqrt()
        off = distance - 4
        off2 = off.square()
        return off2 * (0.9 * off2 - 4), off * (1.8 * off2 - 4) / distance


class LennardJones(PairSystem):
    """LJ-13, after Köhler et al. (2020): 2 (d⁻¹² - 2 d⁻⁶) a pair, plus Σ |xᵢ - x̄|² / 2.

    There are `count` particles in `space` dimensions, and log ρ = -energy / `temperature`.
    """

    def __init__(
        self, *, count: Bodies = 13, space: Space = 3, temperature: Positive = 1.0
    ) -> None:
        super().__init__(count, space, temperature)

    def pair(self, square: Tensor) -> tuple[Tensor, Tensor]:
        # Σ |x - x̄|² is the sum over pairs of d² / count.
        sixth, spring = square.pow(3).reciprocal(), 0.5 / self.particles.count
        energy = (sixth * (2 * sixth - 4)).add(square, alpha=spring)
        return energy, 12 * sixth * (1 - sixth) / square + spring


class PythonParticles(ParticleSystem):
    """The user's energy, from positions `(n, count, space)` to `(n,)`."""

    function: UserFunction

    def __init__(
        self, *, energy: Function, count: Bodies, space: Space = 3, temperature: Positive = 1.0
    ) -> None:
        super().__init__(count, space, temperature)
        if energy is None:
            raise InputError("target=particles needs target.energy, as FILE.py:NAME.")
        self.label = energy if isinstance(energy, str) else getattr(energy, "__name__", "energy")
        # In a tuple, so that a user's own module is not converted along with this one.
        self.given = (load_callable(energy) if isinstance(energy, str) else energy,)

    def forward(self, x: Tensor) -> Tensor:
        return self.function(self.to_user(x.nan_to_num(0.0, 0.0, 0.0)))

    def target(
        self, device: torch.device | str = "cpu", dtype: torch.dtype | None = None
    ) -> Target:
        shape, generator = (self.particles.count, self.particles.space), stream(0, device=device)
        like = torch.zeros((), dtype=torch.float64, device=device)
        test = normal((self.dim + 31, *shape), like, generator)
        self.function = UserFunction.probe(
            lambda x: self.given[0](x.reshape(len(x), *shape)),
            self.label,
            -1 / self.temperature,
            test.flatten(1),
            [torch.float32, torch.float64][:: 1 if dtype == torch.float32 else -1],
            f"It must take positions of shape (n, {shape[0]}, {shape[1]}).",
        )
        self.resolution = self.function.resolution(test.flatten(1))
        self.batch = self.function.batch
        self.function.check(test.flatten(1))
        if not self.function.is_differentiable(test.flatten(1)):
            raise InputError(f"{self.label} must be written in torch, so that it has forces.")
        self._require_symmetry(test, generator)
        self.notes += self.function.notes(test.device)
        return self._as_target(device, dtype or self.function.dtype, None)

    def _require_symmetry(self, x: Tensor, generator: torch.Generator) -> None:
        turn = torch.linalg.qr(normal((x.shape[-1],) * 2, x, generator)).Q
        changes = {"moved together": x + 0.7, "turned": x @ turn, "mirrored": x.flip(-1)}
        changes |= {"relabelled": x.roll(1, 1), "swapped": x[:, [1, 0, *range(2, x.shape[1])]]}
        before = self.function(x.flatten(1))
        for how, changed in changes.items():
            same = self.function(changed.flatten(1)).isclose(before, rtol=1e-3, atol=1e-3)
            if same.double().mean() < 0.9:
                raise InputError(
                    f"{self.label} changes when the particles are {how}. target=particles is for "
                    "identical particles in empty space; for others, use target=python."
                )
