"""Differential dynamic programming (Mayne, 1966), for several paths at once and with no noise.

Going back, it carries a quadratic model of the value. Going forwards, it steers by that model. That
keeps an unstable system on its path where a plain gradient in the controls would be useless.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from driftwork.core.system import Dynamics
from driftwork.methods.control.expansion import Expansion
from driftwork.methods.control.paths import advance, entered

_SHARES = (0.0, 1.0, 0.5, 0.25, 0.1, 0.03, 0.01, 0.001)


@dataclass(frozen=True)
class Nominal:
    """The loop's `states (steps + 1, n, d + 1)` under `controls (steps, n, m)`."""

    states: Tensor
    controls: Tensor

    def reward(self, system: Dynamics) -> Tensor:
        effort = system.control_cost * system.dt / 2 * self.controls.square().sum((0, 2))
        return (self.states[-1, :, -1] - effort).nan_to_num(-torch.inf, -torch.inf, -torch.inf)

    def rows(self, rows: Tensor) -> "Nominal":
        return Nominal(self.states[:, rows], self.controls[:, rows])


@dataclass(frozen=True)
class BackwardPass:
    """At each step: the change of the control, its gain, and the value's gradient before the kick.

    Attributes:
        residual: `(n,)`: how far the controls are from maximising the Hamiltonian, relatively.
    """

    change: Tensor
    gain: Tensor
    costates: Tensor
    residual: Tensor


@torch.no_grad()
def forward_pass(
    system: Dynamics, controls: Tensor, near: Tensor | None = None, gain: Tensor | None = None
) -> Nominal:
    """With a `gain`, the controls also answer any departure from the states `near`."""
    states, taken = [entered(system, system.start.expand(controls.shape[1], -1))], []
    for k, u in enumerate(controls):
        if near is not None and gain is not None:
            u = u + (gain[k] @ (states[-1] - near[k])[:, :-1, None])[..., 0]
        taken.append(system.limited(u))
        states.append(advance(system, k, states[-1], taken[-1] * system.dt))
    return Nominal(torch.stack(states), torch.stack(taken))


def line_search(system: Dynamics, plan: Nominal, model: BackwardPass) -> Nominal:
    """For each path, the best of several lengths of step, of which one is none."""
    count, n = len(_SHARES), plan.controls.shape[1]
    shares = plan.controls.new_tensor(_SHARES).repeat_interleave(n)[:, None]
    controls = plan.controls.repeat(1, count, 1) + shares * model.change.repeat(1, count, 1)
    near, gain = plan.states.repeat(1, count, 1), model.gain.repeat(1, count, 1, 1)
    tried = forward_pass(system, controls, near, gain)
    best = tried.reward(system).view(count, n).argmax(0)
    return tried.rows(best * n + torch.arange(n, device=best.device))


def polished(system: Dynamics, controls: Tensor, iterations: int = 20) -> Tensor:
    """`controls (steps, m)`, moved towards the nearest optimum."""
    system = system.to(system.start.double())
    plan = forward_pass(system, controls.double()[:, None])
    for _ in range(iterations):
        plan = line_search(system, plan, backward_pass(system, plan))
    return plan.controls[:, 0].to(controls)


def regulator_path(system: Dynamics) -> Nominal:
    """The path under the feedback that would be best if the state stayed near its start."""
    steps, start = system.time_steps, entered(system, system.start[None])
    none = start.new_zeros(steps, 1, system.control.shape[1])
    still = Nominal(start.expand(steps + 1, 1, -1), none)
    return line_search(system, still, backward_pass(system, still))


def backward_pass(system: Dynamics, plan: Nominal) -> BackwardPass:
    """The quadratic model of the value about `plan`, and the Newton step that it gives."""
    steps, n, m = plan.controls.shape
    dim, cost = len(system.start), system.control_cost * system.dt
    expansion = Expansion(system, torch.cat([plan.states[:-1, :, :-1], plan.controls], -1))
    v_x, v_xx, found = plan.states.new_zeros(n, dim), plan.states.new_zeros(n, dim, dim), []
    effort = cost * torch.eye(m).to(v_x)
    for k in reversed(range(steps)):
        jacobian, gradient, hessian = expansion.at(k, v_x)
        hessian = (hessian + hessian.mT).baddbmm_(jacobian @ v_xx, jacobian.mT, beta=0.5)
        eigenvalues, eigenvectors = torch.linalg.eigh(hessian)
        # Made concave, so that each step goes uphill.
        hessian = (eigenvectors * eigenvalues.clamp_(-1e12, 0).unsqueeze(1)) @ eigenvectors.mT
        upper, lower = hessian.split([dim, m], 1)
        u, q_u, q_uu = plan.controls[k], gradient[:, dim:], lower[..., dim:]
        wanted = system.limited(q_u / cost)
        sides = torch.cat([q_u.sub(u, alpha=cost).unsqueeze(-1), lower[..., :dim]], -1)
        if limit := system.limit:
            free = ((wanted != u) | (u.abs() < limit)).to(u).unsqueeze(-1)
            q_uu, sides = q_uu * free * free.mT, sides * free
        answer = torch.linalg.solve_ex(effort - q_uu, sides).result
        change, gain = answer[..., 0], answer[..., 1:]
        if limit:
            new = system.limited(u + change)
            change.copy_(new - u)
            gain *= (new.abs() < limit).unsqueeze(-1)
        passed = upper[..., dim:] @ answer
        v_x, v_xx = gradient[:, :dim] + passed[..., 0], upper[..., :dim] + passed[..., 1:]
        found.append((change, gain, v_x, wanted))
    change, gain, costates, wanted = (torch.stack(each[::-1]) for each in zip(*found, strict=True))
    size = wanted.square().sum((0, 2)).sqrt().clamp_min(1e-9)
    residual = (wanted - plan.controls).square().sum((0, 2)).sqrt() / size
    return BackwardPass(change, gain, costates, residual)
