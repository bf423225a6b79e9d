"""Overdamped motion under a protocol, on the samplers' SDE loop. Energies are in kT.

The knobs jump, which is work, and then the point takes a step, which is heat. Metropolis's rule
makes each step keep the equilibrium, so Jarzynski's and Crooks's relations hold for any step size.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from driftwork.core.driven import Potential
from driftwork.core.target import Target
from driftwork.numerics.mcmc import State, metropolis
from driftwork.numerics.sde import Process, drift_along


@dataclass(frozen=True)
class Switched:
    """The last points, and each path's work. `frames` has the first paths after every step."""

    end: Tensor
    work: Tensor
    frames: Tensor
    acceptance: float


def equilibrium(potential: Potential, knobs: Tensor) -> Target:
    """The Boltzmann density exp(-E(x, u) / kT) at fixed knobs."""
    return Target(
        lambda x: -potential.energy(x, knobs.expand(len(x), -1)),
        potential.dim, dtype=knobs.dtype, device=knobs.device,
    )  # fmt: skip


def state_at(potential: Potential, x: Tensor, u: Tensor, graph: bool = False) -> State:
    """With `graph`, it can be differentiated in x and in u."""
    with torch.enable_grad():
        x = x if graph and x.requires_grad else x.detach().requires_grad_()
        log_prob = -potential.energy(x, u)
        (score,) = torch.autograd.grad(log_prob.sum(), x, create_graph=graph)
    return State(x, log_prob, score) if graph else State(x.detach(), log_prob.detach(), score)


def adjusted_step(
    potential: Potential,
    state: State,
    u: Tensor,
    length: Tensor | float,
    kick: Tensor,
    generator: torch.Generator,
) -> tuple[State, Tensor]:
    """`length` is D dt, and `kick` has twice that variance. Also gives the acceptance rate."""
    new = state_at(potential, state.x + length * state.score + kick, u)
    back = state.x - new.x - length * new.score
    log_odds = ((kick.square() - back.square()) / (4 * length)).sum(-1)
    return metropolis(state, new, log_odds + new.log_density - state.log_density, generator)


def switch(
    potential: Potential,
    protocol: Tensor,
    x: Tensor,
    generator: torch.Generator,
    exact: bool = True,
) -> Switched:
    """Unless `exact`, no step is rejected, and the work can be differentiated in the protocol."""
    knobs, length = protocol[:, None].expand(-1, len(x), -1), potential.diffusion * potential.dt
    log_prob, frames, acceptances = -potential.energy(x, knobs[0]), [x[:30]], [x.new_ones(())]
    work = torch.zeros_like(log_prob)

    def advance(k: int, x: Tensor, kick: Tensor) -> Tensor:
        nonlocal work, log_prob
        state = state_at(potential, x, knobs[k + 1], not exact)
        work = work + log_prob - state.log_density
        if exact:
            state, rate = adjusted_step(potential, state, knobs[k + 1], length, kick, generator)
            x, log_prob = state.x, state.log_density
            acceptances.append(rate.mean())
        else:
            x = x + length * state.score + kick
            log_prob = -potential.energy(x, knobs[k + 1])
        frames.append(x[:30].detach().clone())
        return x

    times = potential.dt * torch.arange(len(protocol) - 1).to(x)
    process = Process(times, 2 * potential.diffusion * times.diff(), advance=advance)
    end = drift_along(process, x, generator)
    work = work + log_prob + potential.energy(end, knobs[-1])
    return Switched(end, work, torch.stack(frames, 1), float(torch.stack(acceptances).min()))
