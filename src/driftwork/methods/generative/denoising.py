"""Carrying noise to data along a field, over a grid of angles from 0 to π/2."""

from typing import Literal

import torch
from torch import Tensor

from driftwork.core.random import normal
from driftwork.numerics import ode
from driftwork.numerics.interpolants import Field, Linear, Prediction, Trigonometric

SolverName = Literal["midpoint", "rk4", "euler", "dopri5", "ddim", "multistep", "sde"]


def denoise(
    field: Field,
    u: Tensor,
    angles: Tensor,
    solver: SolverName,
    generator: torch.Generator,
    straight: bool = False,
    tolerance: float = 1e-4,
) -> Tensor:
    """The states `(len(angles), n, d)`, each at unit radius.

    The ODE is the same curve on any interpolant, but a step's error is not: Runge-Kutta schemes
    follow the linear one if `straight`, and otherwise the trigonometric one.
    """
    if solver == "sde":
        return _reverse_sde(field, u, angles, generator)
    if solver == "ddim" or solver == "multistep":
        return _exponential(field, u, angles, second_order=solver == "multistep")
    path = Linear() if straight else Trigonometric()
    times = path.time(angles)
    radius = path.radius(times).to(u)
    states = ode.solve(
        lambda t, x: path.velocity(field, t, x), u * radius[0], times, solver, tolerance
    )
    return states / radius[:, None, None]


def _exponential(field: Field, u: Tensor, angles: Tensor, second_order: bool) -> Tensor:
    """Steps that are exact while the denoiser stays constant, or linear if `second_order`.

    These are DDIM (Song et al., 2021), and a two-step method like DPM-Solver++ (Lu et al., 2022).
    """
    sin, cos, shrink = _levels(angles)
    keep, pull = (cos[1:] / cos[:-1]).to(u), (sin[1:] * (1 - shrink)).to(u)
    # A step averages the denoiser evenly over the ratio of signal to noise; this is the mean angle.
    share = (torch.arange(32).to(shrink).unsqueeze(-1) + 0.5) / 32
    centre = torch.atan2(sin[1:] * (shrink + share * (1 - shrink)), cos[1:])
    grid = angles.double().cpu()
    ahead = ((centre.mean(0) - grid[:-1])[1:] / grid.diff()[:-1]).to(u)

    states, before = [u], None
    for k, angle in enumerate(angles[:-1].to(u)):
        now = Prediction(angle, u, field(angle, u)).denoiser
        aim = now if before is None or not second_order else now.lerp(before, -ahead[k - 1])
        u, before = keep[k] * u + pull[k] * aim, now
        states.append(u)
    return torch.stack(states)


def _reverse_sde(field: Field, u: Tensor, angles: Tensor, generator: torch.Generator) -> Tensor:
    """Each step follows the ODE twice as far in log-noise, and is then noised back exactly.

    Noising keeps the marginals, so only the ODE's step errs. The SDE's drift is unbounded at both
    ends, where the Euler steps of `sde.simulate` would not do.
    """
    sin, cos, shrink = _levels(angles)
    beyond = torch.atan2(sin[1:], cos[1:] * shrink)
    keep, spread = (sin[1:] / beyond.sin()).to(u), (cos[1:] * (1 - shrink**2).sqrt()).to(u)
    states = [u]
    for k, ends in enumerate(torch.stack([angles[:-1].to(beyond), beyond], 1)):
        u = keep[k] * ode.solve(field, u, ends, "midpoint")[-1]
        states.append(u := u.addcmul(noise_like(u, generator), spread[k]))
    return torch.stack(states)


def noise_like(u: Tensor, generator: torch.Generator | None) -> Tensor:
    """An exported program has no generator, and does not know the number of rows."""
    return normal(u.shape, u, generator) if generator else torch.randn_like(u)


def _levels(angles: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Signal and noise at each angle, and the factor by which each step shrinks their ratio."""
    sin, cos = angles.double().cpu().sin(), angles.double().cpu().cos().clamp_min(0)
    return sin, cos, cos[1:] * sin[:-1] / (cos[:-1] * sin[1:])
