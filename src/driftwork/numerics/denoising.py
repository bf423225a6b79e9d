"""Carrying noise to data along a field, over a grid of angles from 0 to π/2."""

from typing import Literal

import torch
from torch import Tensor

from driftwork.core.random import normal
from driftwork.numerics import ode
from driftwork.numerics.interpolants import Field, Linear, Prediction, Trigonometric

Solver = Literal["midpoint", "rk4", "euler", "dopri5", "ddim", "multistep", "sde"]


def denoise(
    field: Field,
    u: Tensor,
    angles: Tensor,
    solver: Solver,
    generator: torch.Generator,
    straight: bool = False,
) -> Tensor:
    """The states `(len(angles), n, d)`, each at unit radius.

    The ODE is the same curve on any interpolant, but a step's error is not: torchdiffeq's schemes
    follow the linear one if `straight`, and otherwise the trigonometric one.
    """
    if solver in ("ddim", "multistep", "sde"):
        return _exponential(field, u, angles, solver != "ddim", solver == "sde", generator)
    path = Linear() if straight else Trigonometric()
    times = path.time(angles)
    radius = torch.hypot(*path.levels(times)).to(u)
    states = ode.solve(lambda t, x: path.velocity(field, t, x), u * radius[0], times, solver, 1e-3)
    return states / radius[:, None, None]


def _exponential(
    field: Field,
    u: Tensor,
    angles: Tensor,
    second_order: bool,
    noisy: bool,
    generator: torch.Generator,
) -> Tensor:
    """Steps that are exact while the denoiser stays constant, or linear if `second_order`.

    Without noise these are DDIM (Song et al., 2021) and a two-step method like DPM-Solver++ (Lu et
    al., 2022). With it they solve the reverse SDE, whose drift is unbounded at both ends: the
    Euler steps of `sde.simulate` would not do.
    """
    grid = angles.double().cpu()
    sin, cos, power = grid.sin(), grid.cos().clamp_min(0), 1 + noisy
    # The factor by which each step shrinks the ratio of noise to signal.
    shrink = cos[1:] * sin[:-1] / (cos[:-1] * sin[1:])
    keep = (cos[1:] / cos[:-1] * shrink**noisy).tolist()
    pull = (sin[1:] * (1 - shrink**power)).tolist()
    spread = (cos[1:] * (1 - shrink.square()).sqrt()).tolist()
    # A step averages the denoiser over its angles; this is the mean angle under that average.
    share = (torch.arange(32, dtype=torch.float64).unsqueeze(-1) + 0.5) / 32
    nodes = torch.lerp(shrink**power, torch.ones_like(shrink), share) ** (1 / power)
    centre = torch.atan2(sin[1:] * nodes, cos[1:]).mean(0)
    ahead = [0.0, *((centre - grid[:-1])[1:] / grid.diff()[:-1]).tolist()]

    states, before = [u], None
    for k, angle in enumerate(angles[:-1].to(u)):
        now = Prediction(angle, u, field(angle, u)).denoiser
        aim = now if before is None or not second_order else torch.lerp(now, before, -ahead[k])
        u, before = keep[k] * u + pull[k] * aim, now
        if noisy:
            u = u.add(normal(u.shape, u, generator), alpha=spread[k])
        states.append(u)
    return torch.stack(states)
