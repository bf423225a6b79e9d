"""The Hamilton-Jacobi-Bellman equation on a grid, by going back through the steps of `paths`.

Without a limit on the control, ψ = exp(V / λ) is linear (Cole and Hopf): a kick is a Gaussian
convolution, done on logarithms. With a limit, a kick is an average over the noise and then a
maximum over the control, and everything is interpolated linearly, so the scheme is monotone.
"""

import math
from collections.abc import Iterator

import torch
from torch import Tensor

from driftwork.core.system import Dynamics
from driftwork.methods.control.paths import flow, kick_times
from driftwork.numerics.grids import Grid
from driftwork.numerics.interpolation import read, shifted, stencil

_REACH, _LEVELS = 7, 31


@torch.no_grad()
def values_backwards(system: Dynamics, grid: Grid) -> Iterator[Tensor]:
    """The value just before each kick, from the last to the first."""
    points, periodic, dt = grid.points, (system.period > 0).tolist(), system.dt
    orders, stencils, half = (1,) if system.limit else (1, 3), None, None
    for k, t in reversed([*enumerate(kick_times(system))]):
        if k + 1 == system.time_steps:
            end = flow(system, t, points, dt / 2).nan_to_num(0.0)
            end = end.clamp(2 * grid.lower - grid.upper, 2 * grid.upper - grid.lower)
            value = system.terminal(end) if system.terminal else torch.zeros_like(points[:, 0])
        elif system.drift:
            if stencils is None or not system.autonomous:
                ends = flow(system, t, points, dt)
                stencils = [stencil(grid, ends, periodic, order) for order in orders]
            value = _limited(system, *(read(value, each) for each in stencils))
        if half is None or not system.autonomous:
            half = system.running(t, points) * dt / 2 if system.running else points.new_zeros(())
        value = value + half
        for direction in system.control.T:
            kick = _best_kick if system.limit else _soft_kick
            value = kick(system, grid, value, direction, periodic)
        yield (value := value + half)


def _limited(system: Dynamics, linear: Tensor, cubic: Tensor | None = None) -> Tensor:
    """Beside a discontinuity a cubic overshoots, and in a logarithm that would grow without end."""
    return linear if cubic is None else cubic.minimum(linear + system.temperature)


def _soft_kick(
    system: Dynamics, grid: Grid, value: Tensor, direction: Tensor, periodic: list[bool]
) -> Tensor:
    width = (system.noise * system.dt) ** 0.5
    per_cell = float((direction / grid.spacing).abs().max()) * width
    # Where the grid is fine enough, the nodes of the quadrature are its own cells.
    gap = 1 / per_cell if per_cell > 1 else 0.8
    count = math.ceil(_REACH / gap)
    nodes = gap * torch.arange(-count, count + 1).to(value)
    shifts = width * nodes[:, None] * direction
    aligned = per_cell > 1 and int(direction.count_nonzero()) == 1
    orders = (1,) if aligned else (1, 3)
    found = _limited(system, *(shifted(grid, value, shifts, periodic, o) for o in orders))
    terms = found / system.temperature + (-nodes.square() / 2).log_softmax(0)[:, None]
    top = terms.amax(0)
    return system.temperature * (top + terms.sub_(top).clamp_min_(-60).exp_().sum(0).log())


def control_levels(system: Dynamics) -> Tensor:
    """`(k, 1)`, up to the limit. They are closer together near zero, where a cheap one may do."""
    even = torch.linspace(-1, 1, _LEVELS).to(system.start)
    return (system.limit or 0) * (even * (even.abs() + 0.5) / 1.5)[:, None]


def _best_kick(
    system: Dynamics, grid: Grid, value: Tensor, direction: Tensor, periodic: list[bool]
) -> Tensor:
    assert system.limit
    spread = (3 * system.noise * system.dt) ** 0.5 * direction
    noisy = shifted(grid, value, torch.stack([spread, -spread]), periodic, 1).sum(0) / 6
    u = control_levels(system)
    reached = shifted(grid, noisy + value * 2 / 3, system.dt * u * direction, periodic, 1)
    return (reached - system.control_cost * system.dt / 2 * u.square()).amax(0)
