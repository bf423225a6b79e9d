"""Proximal steps of a free energy on particles: minimise F + E|T(x) - x|² / 2τ over maps T.

With entropy, T is the gradient of a convex function, so its cost is exactly W2², and each particle
carries its log-density along. A second cloud, which takes no part in the fit, judges each map.
"""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional as nn

from driftwork.core.functional import FreeEnergy
from driftwork.core.random import normal
from driftwork.numerics.derivatives import minimise
from driftwork.numerics.gaussians import log_normal

PARTNERS = 16
_RIDGES, _ITERATIONS = 24, 25


@dataclass(frozen=True)
class Cloud:
    x: Tensor
    mean_log_density: Tensor

    @staticmethod
    def at_start(functional: FreeEnergy, n: int, generator: torch.Generator) -> "Cloud":
        """Quasi-random points, whose averages are far more exact than those of random ones."""
        seed = int(torch.randint(2**31, (), generator=generator, device=generator.device))
        even = torch.quasirandom.SobolEngine(functional.dim, True, seed).draw(
            n, dtype=torch.float64
        )
        z = torch.special.ndtri(even.clamp(1e-9, 1 - 1e-9)).to(functional.mean)
        z = z[torch.randperm(n, generator=generator, device=z.device)]
        level = log_normal(z).mean() - functional.std.log().sum()
        return Cloud(functional.mean + functional.std * z, level)

    def free_energy(self, functional: FreeEnergy) -> Tensor:
        return functional.energy(self.x, PARTNERS) + functional.temperature * self.mean_log_density


def proximal_step(
    functional: FreeEnergy, fitted: Cloud, judge: Cloud, tau: float, generator: torch.Generator
) -> tuple[Cloud, Cloud]:
    """Both clouds, moved by whichever the judge prefers: no map, a linear one or a curved one."""

    def price(before: Cloud, after: Cloud) -> Tensor:
        return after.free_energy(functional) + (after.x - before.x).square().sum(-1).mean() / (
            2 * tau
        )

    if not functional.temperature:
        # Without entropy no density is needed, and each particle goes its own way.
        shift = torch.zeros_like(judge.x, requires_grad=True)

        def shifted() -> Cloud:
            return Cloud(judge.x + shift, judge.mean_log_density)

        minimise(lambda: price(judge, shifted()) * len(shift) * tau, [shift], 4 * _ITERATIONS)
        shift = shift.detach()
        return fitted, shifted() if price(judge, shifted()) < price(judge, judge) else judge

    candidates, step = [(fitted, judge)], _ConvexMap(fitted.x, generator)
    for step.curved in (False, True):
        minimise(
            lambda: price(fitted, step(fitted)) * tau / step.unit**2, step.weights(), _ITERATIONS
        )
        with torch.no_grad():
            candidates.append((step(fitted), step(judge)))
    return min(candidates, key=lambda each: float(price(judge, each[1]).nan_to_num(torch.inf)))


class _ConvexMap:
    """z ↦ b + A z + Σ c w tanh(w · z + s), where A is a square plus what makes up for any c < 0."""

    curved = False

    def __init__(self, x: Tensor, generator: torch.Generator) -> None:
        self.centre, self.unit = x.mean(0), x.var(0).mean().sqrt()
        dim, z = x.shape[1], (x - self.centre) / self.unit
        directions = normal((_RIDGES, dim), x, generator)
        on_axes = min(2 * dim, _RIDGES)
        directions[:on_axes] = torch.eye(dim).to(x).repeat(2, 1)[:on_axes]
        self.ridges = 1.5 * directions / (z @ directions.T).std(0)[:, None]
        self.places = -(self.ridges * z[:_RIDGES]).sum(-1)
        self.gains, self.shift, self.root = (
            x.new_zeros(_RIDGES),
            x.new_zeros(dim),
            torch.eye(dim).to(x),
        )

    def weights(self) -> list[Tensor]:
        curved = [self.gains, self.ridges, self.places] * self.curved
        return [each.requires_grad_() for each in (self.shift, self.root, *curved)]

    def __call__(self, cloud: Cloud) -> Cloud:
        z, matrix = (cloud.x - self.centre) / self.unit, self.root @ self.root.T
        if not self.curved:
            moved, change = z @ matrix, matrix.logdet()
        else:
            gains = self.gains / self.ridges.square().sum(-1)
            spare = nn.softplus(-self.gains, 2000) / self.ridges.square().sum(-1)
            matrix = matrix + (self.ridges.T * spare) @ self.ridges
            h = nn.linear(z, self.ridges, self.places).tanh()
            moved = z @ matrix + (h * gains) @ self.ridges
            outer = (self.ridges.unsqueeze(1) * self.ridges.unsqueeze(2)).flatten(1)
            slopes = matrix + (((1 - h.square()) * gains) @ outer).view(-1, *matrix.shape)
            change = slopes.logdet().mean()
        return Cloud(
            self.centre + self.unit * (moved + self.shift), cloud.mean_log_density - change
        )
