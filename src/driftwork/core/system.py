"""A controlled system as a method sees it, and the paths that it takes."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from driftwork.core.random import normal, stream

Timed = Callable[[float, Tensor], Tensor]


@dataclass(frozen=True)
class Dynamics:
    """dx = `drift` dt + `control` (u dt + √`noise` dW), from `start` until `horizon`.

    A path earns ∫ (`running` - `control_cost` |u|² / 2) dt + `terminal`.

    Attributes:
        control: `(d, m)`.
        limit: The largest size of each entry of u.
        event: Positive in a set that a path may end in, and rising towards it.
        period: `(d,)`: of each coordinate that is an angle, and zero for the others.
        box: `(2, d)`: the part of the space that a grid should cover.
        autonomous: Neither the drift nor the running reward depends on time.
    """

    drift: Timed | None
    running: Timed | None
    terminal: Callable[[Tensor], Tensor] | None
    event: Callable[[Tensor], Tensor] | None
    start: Tensor
    control: Tensor
    period: Tensor
    box: Tensor | None
    noise: float
    control_cost: float
    horizon: float
    time_steps: int
    limit: float | None
    autonomous: bool

    @property
    def dt(self) -> float:
        return self.horizon / self.time_steps

    @property
    def temperature(self) -> float:
        """λ: without a limit on u, the value is λ log E exp(reward / λ) over passive paths."""
        return self.noise * self.control_cost

    def path_times(self) -> list[float]:
        """The start, the middle of each step, and the end."""
        return [0.0, *((k + 0.5) * self.dt for k in range(self.time_steps)), self.horizon]

    def probes(self) -> list[float]:
        """Numbers that change if the system does."""
        noise = normal((8, len(self.start)), self.start.cpu(), stream(0)).to(self.start)
        x = self.start + 2 * torch.cat([noise, -noise])
        values = [each(self.horizon / 3, x) for each in (self.drift, self.running) if each]
        values += [each(x) for each in (self.terminal, self.event) if each]
        numbers = [self.noise, self.control_cost, self.horizon, self.time_steps, self.limit or 0]
        mixed = (each.flatten() for each in (*values, self.start, self.control))
        return numbers + [float(v @ torch.linspace(1, 2, len(v)).to(v)) for v in mixed]

    def to(self, like: Tensor) -> "Dynamics":
        moved = {k: v.to(like) for k, v in vars(self).items() if isinstance(v, Tensor)}
        return replace(self, **moved)  # type: ignore[arg-type]

    def limited(self, u: Tensor) -> Tensor:
        return u if self.limit is None else u.clamp(-self.limit, self.limit)

    def conditioned(self) -> "Dynamics":
        """The system whose only reward is the log of whether a path ends in the event."""
        event = self.event
        assert event
        return replace(
            self, running=None, limit=None, control_cost=1 / self.noise,
            terminal=lambda x: torch.zeros_like(x[:, 0]).where(event(x) > 0, -torch.inf),
        )  # fmt: skip


@dataclass(frozen=True)
class Trajectories:
    """Paths, at the start, at the middle of each step, and at the end.

    Attributes:
        states: `(n, steps + 2, d)`.
        controls: `(n, steps, m)`.
        reward: `(n,)`, less the cost of the control.
        log_weight: Against the optimal paths. The mean weight is exp(value / λ).
    """

    times: Tensor
    states: Tensor
    controls: Tensor
    reward: Tensor
    log_weight: Tensor | None = None


@dataclass(frozen=True)
class Outcome:
    """What a method of control says of itself."""

    paths: Trajectories
    metrics: dict[str, float]
    warnings: list[str] = field(default_factory=list)
