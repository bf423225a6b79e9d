"""A controlled system on the samplers' SDE loop.

A step is half a step of the drift's flow, a kick of control and noise, and the other half. That is
of second order in averages over passive paths, and the kicks are Gaussian, so weights stay exact.
The loop's state is the point just before a kick, and then the reward so far.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from driftwork.core.system import Dynamics, Trajectories
from driftwork.numerics.sde import Control, Paths, Process, simulate

# From a time and points `(n, d)` to controls `(n, m)`.
Feedback = Callable[[float, Tensor], Tensor]


def flow(system: Dynamics, t: float, x: Tensor, dt: float) -> Tensor:
    """By the midpoint rule."""
    if system.drift is None:
        return x
    return x.add(system.drift(t + dt / 2, x.add(system.drift(t, x), alpha=dt / 2)), alpha=dt)


def kick_times(system: Dynamics) -> list[float]:
    return system.path_times()[1:-1]


def entered(system: Dynamics, x: Tensor) -> Tensor:
    """The loop's state for paths that start at `x`."""
    return torch.nn.functional.pad(flow(system, 0.0, x, system.dt / 2), (0, 1))


def advance(system: Dynamics, k: int, state: Tensor, kick: Tensor) -> Tensor:
    """Step k: the kick, the drift's flow until the next one, and the reward of both."""
    t, x, earned = (k + 0.5) * system.dt, state[:, :-1], state[:, -1]
    kicked = torch.addmm(x, kick, system.control.T)
    if system.running:
        earned = earned.add(system.running(t, x) + system.running(t, kicked), alpha=system.dt / 2)
    last = k + 1 == system.time_steps
    x = flow(system, t, kicked, system.dt / 2 if last else system.dt)
    if last and system.terminal:
        earned = earned + system.terminal(x)
    return torch.cat([x, earned.unsqueeze(-1)], -1)


def process_of(system: Dynamics) -> Process:
    """Its control is u / noise, so that a kick is u dt plus noise."""
    times = system.dt * torch.arange(system.time_steps + 1, device=system.start.device)
    variance = system.start.new_full((system.time_steps,), system.noise * system.dt)
    return Process(times, variance, advance=lambda k, state, kick: advance(system, k, state, kick))


def steered(system: Dynamics, feedback: Feedback | None) -> Control:
    """The control is the loop's feature, so that kept paths have it."""
    times = kick_times(system)

    def feature(k: int, state: Tensor) -> Tensor:
        if feedback is None:
            return state.new_zeros(len(state), system.control.shape[1])
        return feedback(times[k], state[:, :-1]) / system.noise

    return Control(system.start.new_zeros(len(times)), lambda *row: row[-1], feature=feature)


def run(
    system: Dynamics, control: Control, n: int, generator: torch.Generator, keep: bool = False
) -> Paths:
    """`n` paths of the loop, from the system's start."""
    start = entered(system, system.start.expand(n, -1))
    return simulate(process_of(system), control, start, generator, keep)


def log_weight_of(system: Dynamics, paths: Paths) -> Tensor:
    """ℓ = reward / λ + log dP⁰/dPᵘ, which is -inf for a path that blew up."""
    log_weight = paths.end[:, -1].double() / system.temperature + paths.log_ratio
    return log_weight.nan_to_num(-torch.inf, -torch.inf, -torch.inf)


@torch.no_grad()
def roll_out(
    system: Dynamics, feedback: Feedback | None, n: int, generator: torch.Generator
) -> Trajectories:
    """`n` paths under `feedback`, or under no control."""
    start = system.start.expand(n, -1)
    paths = run(system, steered(system, feedback), n, generator, keep=True)
    assert paths.states is not None and paths.features is not None
    controls = paths.features.mul_(system.noise).transpose(0, 1)
    effort = system.control_cost * system.dt / 2 * controls.norm(dim=2).double().square().sum(1)
    return Trajectories(
        start.new_tensor(system.path_times()),
        torch.cat([start[None], paths.states[..., :-1]]).transpose(0, 1),
        controls,
        paths.end[:, -1] - effort,
        None if system.limit else log_weight_of(system, paths),
    )


@torch.no_grad()
def log_weights(
    system: Dynamics, feedback: Feedback | None, n: int, generator: torch.Generator
) -> Tensor:
    """Those of `roll_out`, with no path kept."""
    return log_weight_of(system, run(system, steered(system, feedback), n, generator))
