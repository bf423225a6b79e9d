"""A global search for a plan, which finds goals that lie too far away for noise or a slope to show.

Each of several populations starts with steady pushes of its own size, and evolves with the noise
left out. At first only the reward counts, and not the effort: that follows even the faintest tail
of a goal. A plan is linear between a few knots.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn import functional

from driftwork.core.errors import RunError
from driftwork.core.random import normal, uniform
from driftwork.core.system import Dynamics
from driftwork.methods.control import paths as loop
from driftwork.numerics import weights

POPULATIONS = 16
_KNOTS, _FIRST, _OFFSPRING, _PATHS = 4, 512, 64, 1024
_GROSS_ROUNDS, _NET_ROUNDS = 4, 6
# Of the pushes, as multiples of the least and of the greatest scale that the reward may have.
_LEAST_EFFORT, _MOST_EFFORT = 0.1, 1e4


@dataclass(frozen=True)
class Route:
    """The best plan found, `controls (steps, m)`.

    Attributes:
        reward: With no noise.
        value: With noise, and at the low end of its error. The system's value is at least this.
    """

    controls: Tensor
    reward: float
    value: float


@torch.no_grad()
def search(system: Dynamics, generator: torch.Generator) -> Tensor:
    """The best controls of each population, `(steps, populations, m)`, from best to worst."""
    sizes = _sizes(system)
    while True:
        try:
            return _evolved(system, sizes, generator)
        except RunError:
            # The user's functions need not take the states to which the hardest pushes lead.
            sizes = sizes[: len(sizes) * 3 // 4]
            if len(sizes) < 2:
                return system.start.new_zeros(system.time_steps, 1, system.control.shape[1])


@torch.no_grad()
def best_route(system: Dynamics, generator: torch.Generator) -> Route:
    """The best plan of `search`, and a lower bound on the value from noisy paths along it."""
    controls = search(system, generator)[:, 0]

    def planned(t: float, x: Tensor) -> Tensor:
        return controls[int(t / system.dt)].expand(len(x), -1)

    if system.limit:
        rewards = loop.roll_out(system, planned, _PATHS, generator).reward
        value = float(rewards.mean() - 3 * rewards.std() / _PATHS**0.5)
    else:
        found = weights.evidence(loop.log_weights(system, planned, _PATHS, generator))
        value = system.temperature * (found.log_z - 3 * found.stderr)
    return Route(controls, float(_rewards(system, controls[:, None], True)), value)


def _sizes(system: Dynamics) -> Tensor:
    """The edges of the populations' ranges of |u|."""
    none = system.start.new_zeros(system.time_steps, 1, system.control.shape[1])
    idle = float(_rewards(system, none, False).abs().nan_to_num(0.0, 0.0))
    scales = 1.0, max(idle, system.temperature)
    least, most = (
        math.sqrt(2 * effort / system.control_cost / system.horizon)
        for effort in (_LEAST_EFFORT * min(scales), _MOST_EFFORT * max(scales))
    )
    if system.limit:
        most = min(most, 2 * system.limit * math.sqrt(system.control.shape[1]))
        least = min(least, most / 10)
    return torch.logspace(math.log10(least), math.log10(most), POPULATIONS + 1).to(system.start)


def _evolved(system: Dynamics, sizes: Tensor, generator: torch.Generator) -> Tensor:
    """Knots are held as `(knots, populations, members, m)`."""
    count, m = len(sizes) - 1, system.control.shape[1]
    # Column j is the plan that is one at knot j, and zero at the others.
    basis = functional.interpolate(
        torch.eye(_KNOTS).to(sizes)[None], system.time_steps, mode="linear", align_corners=True
    )[0].T

    def fittest(knots: Tensor, net: bool) -> Tensor:
        reward = _rewards(system, knots.flatten(1, 2), net, basis).view(count, -1)
        return knots.take_along_dim(reward.argmax(1)[None, :, None, None], 2)

    low, high = sizes[:-1, None, None], sizes[1:, None, None]
    size = low.lerp(high, uniform((count, _FIRST, 1), sizes, generator))
    steady = size * functional.normalize(normal((count, _FIRST, m), sizes, generator), dim=-1)
    best = fittest(steady.expand(_KNOTS, -1, -1, -1), False)
    # Steps of every length need no tuning. The first is none, so that the best is never lost.
    lengths = functional.pad(torch.logspace(-2, 0, _OFFSPRING - 1), (1, 0)).to(sizes)[:, None]
    for done in range(_GROSS_ROUNDS + _NET_ROUNDS):
        steps = normal((_KNOTS, count, _OFFSPRING, m), sizes, generator)
        best = fittest(best + low * lengths / math.sqrt(m) * steps, done >= _GROSS_ROUNDS)
    controls = system.limited(torch.tensordot(basis, best[:, :, 0], 1))
    # A push so hard that the time step cannot follow it may seem to earn anything.
    finer = replace(system, time_steps=2 * system.time_steps)
    reward = _rewards(system, controls, True)
    reward = reward.minimum(_rewards(finer, controls.repeat_interleave(2, 0), True))
    return controls[:, reward.argsort(descending=True)]


def _rewards(system: Dynamics, knots: Tensor, net: bool, basis: Tensor | None = None) -> Tensor:
    """The rewards `(n,)` of plans `basis @ knots`, with no noise; if `net`, less the effort."""
    state = loop.entered(system, system.start.expand(knots.shape[1], -1))
    effort = torch.zeros_like(knots[0])
    for k in range(system.time_steps):
        u = system.limited(knots[k] if basis is None else torch.tensordot(basis[k], knots, 1))
        state = loop.advance(system, k, state, u * system.dt)
        effort.addcmul_(u, u)
    reward = state[:, -1] - net * system.control_cost * system.dt / 2 * effort.sum(-1)
    return reward.nan_to_num(-torch.inf, -torch.inf, -torch.inf)
