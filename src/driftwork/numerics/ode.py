"""Ordinary differential equations, with the change of density along them."""

from collections.abc import Callable, Sequence
from typing import Literal

import torch
from torch import Tensor

from driftwork.core.errors import RunError

Velocity = Callable[[Tensor, Tensor], Tensor]
Scheme = Literal["euler", "midpoint", "rk4", "dopri5"]


def solve(
    velocity: Velocity, x: Tensor, times: Tensor, scheme: Scheme, tolerance: float = 1e-4
) -> Tensor:
    """The states `(len(times), n, d)`. A fixed scheme takes one step from each time to the next."""
    times, states = times.to(x), [x]
    if scheme in ("euler", "midpoint"):
        # torchdiffeq branches on the times, so torch.export cannot follow it.
        for t, step in zip(times[:-1], times.diff(), strict=True):
            slope = velocity(t, x)
            if scheme == "midpoint":
                slope = velocity(t + step / 2, x + slope * (step / 2))
            states.append(x := x + step * slope)
        return torch.stack(states)
    # It imports SciPy's solvers, which take longer than many a whole command.
    from torchdiffeq import odeint

    if scheme == "rk4":
        return odeint(velocity, x, times, method=scheme)
    # By default a row's error could hide in the batch's mean, and a step could pass over a sharp
    # stretch of the path or beyond its end.
    options = {"norm": lambda error: error.abs().max(), "step_t": times[1:], "max_num_steps": 5000}
    first, last = times.min(), times.max()
    try:
        return odeint(
            lambda t, y: velocity(t.clamp(first, last), y),
            x, times, rtol=tolerance, atol=tolerance, method=scheme, options=options,
        )  # fmt: skip
    except AssertionError as error:
        raise RunError(f"The ODE could not be solved: {str(error)[:60]}.") from error


def solve_with_density(
    velocity: Velocity,
    x: Tensor,
    times: Tensor,
    scheme: Scheme = "dopri5",
    tolerance: float = 1e-4,
    probes: Sequence[Tensor] | None = None,
) -> tuple[Tensor, Tensor]:
    """The end points, and their log-density less that of the starting points.

    The divergence is Σ eᵀ J e over `probes` of shape `(n, d)`. By default those are the axes, which
    is exact; random ones with Σ E[e eᵀ] = I give Hutchinson's estimate.
    """
    axes = torch.eye(x.shape[1]).to(x).unsqueeze(1).expand(-1, *x.shape) if probes is None else ()
    directions = probes or list(axes)
    differentiable = torch.is_grad_enabled()

    def extended(t: Tensor, state: Tensor) -> Tensor:
        with torch.enable_grad():
            point = state[:, :-1]
            point = point if point.requires_grad else point.detach().requires_grad_()
            v = velocity(t, point)
            divergence = torch.zeros_like(state[:, -1])
            for e in directions:
                (pulled,) = torch.autograd.grad(
                    v, point, e, retain_graph=True, create_graph=differentiable
                )
                divergence = divergence + (pulled * e).sum(-1)
        return torch.cat([v, -divergence.unsqueeze(-1)], -1)

    end = solve(extended, torch.cat([x, x.new_zeros(len(x), 1)], -1), times, scheme, tolerance)[-1]
    return end[:, :-1], end[:, -1]
