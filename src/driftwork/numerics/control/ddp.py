"""Differential dynamic programming (Mayne, 1966), for several paths at once and with no noise.

Going back, it carries a quadratic model of the value. Going forwards, it steers by that model. That
keeps an unstable system on its path where a plain gradient in the controls would be useless.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from driftwork.core.system import Dynamics
from driftwork.numerics.control.paths import advance, entered

_SHARES = (0.0, 1.0, 0.5, 0.25, 0.1, 0.03, 0.01, 0.001)


@dataclass(frozen=True)
class Plan:
    """The loop's `states (steps + 1, n, d + 1)` under `controls (steps, n, m)`."""

    states: Tensor
    controls: Tensor

    def reward(self, system: Dynamics) -> Tensor:
        effort = system.control_cost * system.dt / 2 * self.controls.square().sum((0, 2))
        return (self.states[-1, :, -1] - effort).nan_to_num(-torch.inf, -torch.inf, -torch.inf)

    def rows(self, rows: Tensor) -> "Plan":
        return Plan(self.states[:, rows], self.controls[:, rows])


@dataclass(frozen=True)
class Model:
    """At each step: the change of the control, its gain, and the value's gradient before the kick.

    Attributes:
        residual: `(n,)`: how far the controls are from maximising the Hamiltonian, relatively.
    """

    change: Tensor
    gain: Tensor
    costates: Tensor
    residual: Tensor


@torch.no_grad()
def followed(
    system: Dynamics, controls: Tensor, near: Tensor | None = None, gain: Tensor | None = None
) -> Plan:
    """With a `gain`, the controls also answer any departure from the states `near`."""
    states, taken = [entered(system, system.start.expand(controls.shape[1], -1))], []
    for k, u in enumerate(controls):
        if near is not None and gain is not None:
            u = u + (gain[k] @ (states[-1] - near[k])[:, :-1, None])[..., 0]
        taken.append(system.limited(u))
        states.append(advance(system, k, states[-1], taken[-1] * system.dt))
    return Plan(torch.stack(states), torch.stack(taken))


def improved(system: Dynamics, plan: Plan, model: Model) -> Plan:
    """For each path, the best of several lengths of step, of which one is none."""
    count, n = len(_SHARES), plan.controls.shape[1]
    shares = plan.controls.new_tensor(_SHARES).repeat_interleave(n)[:, None]
    controls = plan.controls.repeat(1, count, 1) + shares * model.change.repeat(1, count, 1)
    tried = followed(
        system, controls, plan.states.repeat(1, count, 1), model.gain.repeat(1, count, 1, 1)
    )
    best = tried.reward(system).view(count, n).argmax(0)
    return tried.rows(best * n + torch.arange(n, device=best.device))


def modelled(system: Dynamics, plan: Plan) -> Model:
    (steps, n, m), dim, cost = (
        plan.controls.shape,
        len(system.start),
        system.control_cost * system.dt,
    )
    points = torch.cat([plan.states[:-1, :, :-1], plan.controls], -1)
    nudge = 1e-5 * points.flatten(0, 1).std(0).nan_to_num(1.0).clamp_min(1e-3)
    probes = torch.cat([torch.zeros_like(nudge)[None], nudge.diag()]).unsqueeze(1)
    slope, bend, found = points.new_zeros(n, dim), points.new_zeros(n, dim, dim), []
    for k in reversed(range(steps)):
        # Differences of the Hamiltonian's gradient give its Hessian from the same backward pass.
        with torch.enable_grad():
            at = (points[k] + probes).requires_grad_()
            state, kick = torch.nn.functional.pad(at[..., :dim], (0, 1)), at[..., dim:] * system.dt
            after = advance(system, k, state.flatten(0, 1), kick.flatten(0, 1)).view_as(state)
            (slopes,) = torch.autograd.grad(
                (after[..., :-1] * slope).sum() + after[..., -1].sum(), at
            )
        moves, hessian = (
            ((each[1:] - each[0]) / nudge[:, None, None]).transpose(0, 1).nan_to_num(0.0, 0.0, 0.0)
            for each in (after.detach()[..., :-1], slopes)
        )
        sizes, axes = torch.linalg.eigh((hessian + hessian.mT) / 2 + moves @ bend @ moves.mT)
        # Made concave, so that each step goes uphill.
        hessian = (axes * sizes.clamp(-1e12, 0).unsqueeze(1)) @ axes.mT
        u, pull = plan.controls[k], slopes[0, :, dim:].nan_to_num(0.0, 0.0, 0.0)
        wanted = system.limited(pull / cost)
        free = ((wanted != u) | (u.abs() < (system.limit or torch.inf))).to(u).unsqueeze(-1)
        stiffness = cost * torch.eye(m).to(u) - hessian[:, dim:, dim:] * free * free.mT
        sides = torch.cat([(pull - cost * u).unsqueeze(-1), hessian[:, dim:, :dim]], -1) * free
        change, gain = torch.linalg.solve_ex(stiffness, sides).result.split([1, dim], -1)
        change = (system.limited(u + change[..., 0]) - u).unsqueeze(-1)
        gain = gain * ((u + change[..., 0]).abs() < (system.limit or torch.inf)).unsqueeze(-1)
        slope = (
            slopes[0, :, :dim].nan_to_num(0.0, 0.0, 0.0) + (hessian[:, :dim, dim:] @ change)[..., 0]
        )
        bend = hessian[:, :dim, :dim] + hessian[:, :dim, dim:] @ gain
        found.append((change[..., 0], gain, slope, wanted))
    change, gain, costates, wanted = (torch.stack(each[::-1]) for each in zip(*found, strict=True))
    size = wanted.square().sum((0, 2)).sqrt().clamp_min(1e-9)
    return Model(
        change, gain, costates, (wanted - plan.controls).square().sum((0, 2)).sqrt() / size
    )
