"""Proximal steps of a free energy on particles: minimise F + E|T(x) - x|² / 2τ over maps T.

Each particle carries its log-density along. Held-out particles choose among the fitted maps.
"""

import copy
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, softplus

from driftwork.core.functional import FreeEnergy
from driftwork.core.random import normal
from driftwork.numerics.derivatives import minimise
from driftwork.numerics.gaussians import log_normal

PARTNERS = 16
_RIDGES, _ITERATIONS = 24, 25


@dataclass(frozen=True)
class Particles:
    """Equally weighted points, and the mean of log ρ over them."""

    x: Tensor
    mean_log_density: Tensor

    @staticmethod
    def at_start(functional: FreeEnergy, n: int, generator: torch.Generator) -> "Particles":
        """Quasi-random points, whose averages are far more exact than those of random ones."""
        seed = int(torch.randint(2**31, (), generator=generator, device=generator.device))
        sobol = torch.quasirandom.SobolEngine(functional.dim, True, seed)
        even = sobol.draw(n, dtype=torch.float64)
        z = torch.special.ndtri(even.clamp(1e-9, 1 - 1e-9)).to(functional.mean)
        z = z[torch.randperm(n, generator=generator, device=z.device)]
        level = log_normal(z).mean() - functional.std.log().sum()
        return Particles(functional.mean + functional.std * z, level)

    def free_energy(self, functional: FreeEnergy) -> Tensor:
        return functional.energy(self.x, PARTNERS) + functional.temperature * self.mean_log_density


def proximal_step(
    functional: FreeEnergy,
    fitted: Particles,
    held_out: Particles,
    tau: float,
    generator: torch.Generator,
    network: nn.Module | None = None,
) -> tuple[Particles, Particles]:
    """Both sets, moved by the best of no map, a linear one and a nonlinear one."""

    def objective(before: Particles, after: Particles) -> Tensor:
        cost = (after.x - before.x).square().sum(-1).mean()
        return after.free_energy(functional) + cost / (2 * tau)

    if not functional.temperature:
        # Without entropy no density is needed, and each particle goes its own way.
        shift = torch.zeros_like(held_out.x, requires_grad=True)

        def cost() -> Tensor:
            return objective(held_out, replace(held_out, x=held_out.x + shift))

        before = float(cost().detach())
        minimise(lambda: cost() * len(shift) * tau, [shift], 4 * _ITERATIONS)
        moved = replace(held_out, x=held_out.x + shift.detach())
        return fitted, moved if cost() < before else held_out

    candidates = [(fitted, held_out)]
    step = _NetworkMap(fitted.x, network) if network else _ConvexMap(fitted.x, generator)
    for step.curved in (False, True):
        weights = [each.requires_grad_() for each in step.weights()]
        minimise(lambda: objective(fitted, step(fitted)) * tau / step.unit**2, weights, _ITERATIONS)
        with torch.no_grad():
            candidates.append((step(fitted), step(held_out)))
    return min(candidates, key=lambda c: float(objective(held_out, c[1]).nan_to_num(torch.inf)))


class _Map(ABC):
    """z ↦ b + A z on standardised points, with A = R Rᵀ; if `curved`, plus a nonlinear term."""

    curved = False
    nonlinear: list[Tensor]

    def __init__(self, x: Tensor) -> None:
        self.centre, self.unit = x.mean(0), x.var(0).mean().sqrt()
        self.shift, self.root = torch.zeros_like(x[0]), torch.eye(x.shape[1]).to(x)

    @abstractmethod
    def nonlinear_map(self, z: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
        """A z plus the nonlinear term, which starts at zero, and its Jacobians `(n, d, d)`."""

    def weights(self) -> list[Tensor]:
        return [self.shift, self.root, *self.nonlinear * self.curved]

    def __call__(self, before: Particles) -> Particles:
        z, matrix = (before.x - self.centre) / self.unit, self.root @ self.root.T
        moved, jacobian = self.nonlinear_map(z, matrix) if self.curved else (z @ matrix, matrix)
        x = self.centre + self.unit * (moved + self.shift)
        return Particles(x, before.mean_log_density - jacobian.logdet().mean())


class _ConvexMap(_Map):
    """Adds Σ c w tanh(w · z + s), and what makes up for any c < 0: a convex function's gradient."""

    def __init__(self, x: Tensor, generator: torch.Generator) -> None:
        super().__init__(x)
        dim, z = x.shape[1], (x - self.centre) / self.unit
        directions = normal((_RIDGES, dim), x, generator)
        on_axes = min(2 * dim, _RIDGES)
        directions[:on_axes] = torch.eye(dim).to(x).repeat(2, 1)[:on_axes]
        ridges = 1.5 * directions / (z @ directions.T).std(0)[:, None]
        self.nonlinear = [x.new_zeros(_RIDGES), ridges, -(ridges * z[:_RIDGES]).sum(-1)]

    def nonlinear_map(self, z: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
        raw, ridges, places = self.nonlinear
        gains = raw / ridges.square().sum(-1)
        matrix = matrix + (ridges.T * (softplus(-raw, 2000) / ridges.square().sum(-1))) @ ridges
        h = linear(z, ridges, places).tanh()
        moved = z @ matrix + (h * gains) @ ridges
        outer = (ridges.unsqueeze(1) * ridges.unsqueeze(2)).flatten(1)
        return moved, matrix + (((1 - h.square()) * gains) @ outer).view(-1, *matrix.shape)


class _NetworkMap(_Map):
    """Adds the change in a network's output since its initial weights."""

    def __init__(self, x: Tensor, network: nn.Module) -> None:
        super().__init__(x)
        self.network = copy.deepcopy(network).to(x)
        self.initial = copy.deepcopy(self.network).requires_grad_(False)
        self.nonlinear = [each for each in self.network.parameters() if each.requires_grad]

    def nonlinear_map(self, z: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor]:
        def move(z: Tensor) -> Tensor:
            return z @ matrix + self.network(z) - self.initial(z)

        # Rows do not interact, so the derivative of their sum holds each one's Jacobian.
        return move(z), torch.func.jacrev(lambda z: move(z).sum(0))(z).transpose(0, 1)
