"""The options of `system=` that are controlled. Each holds a `System`, as a user would write it."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.options import Count, Dimension, Function, Positive, TableFile
from driftwork.problems.driven import Driven
from driftwork.problems.system import System
from driftwork.problems.user_code import describe, load_callable


class ShippedSystem:
    """`log_probability` is that of the event, where it is known. It is for the evaluation."""

    system: Any
    log_probability: float | None = None


class LinearQuadratic(ShippedSystem):
    """A ring in which each coordinate is pushed by the next, and is to be brought to rest."""

    def __init__(
        self,
        *,
        dim: Dimension = 10,
        noise: Positive = 0.5,
        horizon: Positive = 1.0,
        time_steps: Count = 100,
    ) -> None:
        weight = torch.linspace(0.5, 1.5, dim, dtype=torch.float64)
        self.system = System(
            drift=lambda x: 0.6 * x.roll(1, 1) - 0.2 * x,
            running=lambda x: -x.square() @ weight.to(x) / 2,
            terminal=lambda x: -x.square().sum(-1) / 2,
            control=torch.eye(dim) + 0.3 * torch.eye(dim).roll(1, 0),
            start=torch.arange(dim).cos(), noise=noise, horizon=horizon, time_steps=time_steps,
        )  # fmt: skip


class DoubleWell(ShippedSystem):
    """In the potential `barrier` (x² - 1)², from the left well to the right one."""

    def __init__(
        self,
        *,
        barrier: Positive = 1.0,
        noise: Positive = 0.8,
        horizon: Positive = 1.5,
        time_steps: Count = 100,
    ) -> None:
        self.system = System(
            drift=lambda x: 4 * barrier * x * (1 - x.square()),
            terminal=lambda x: -(x[:, 0] - 1).square(),
            event=lambda x: x[:, 0],
            start=[-1.0], noise=noise, horizon=horizon, time_steps=time_steps,
        )  # fmt: skip


class Brownian(ShippedSystem):
    """Brownian motion from zero. The event is to end above `level`."""

    def __init__(
        self, *, level: float = 5.0, horizon: Positive = 1.0, time_steps: Count = 50
    ) -> None:
        self.system = System(
            event=lambda x: x[:, 0] - level, start=[0.0], horizon=horizon, time_steps=time_steps
        )
        z = torch.tensor(-level / horizon**0.5, dtype=torch.float64)
        self.log_probability = float(torch.special.log_ndtr(z))


class MullerBrown(ShippedSystem):
    """Müller and Brown's (1979) surface, over 100: from its deepest well to the second deepest."""

    # A row for each bump: its height, the coefficients of dx², dx dy and dy², and its centre.
    bumps = torch.tensor(
        [
            [-2.0, -1, 0, -10, 1, 0],
            [-1.0, -1, 0, -10, 0, 0.5],
            [-1.7, -6.5, 11, -6.5, -0.5, 1.5],
            [0.15, 0.7, 0.6, 0.7, -1, 1],
        ],
        dtype=torch.float64,
    )

    def __init__(
        self, *, noise: Positive = 0.3, horizon: Positive = 1.5, time_steps: Count = 150
    ) -> None:
        def force(x: Tensor) -> Tensor:
            height, a, b, c, x0, y0 = self.bumps.T.to(x).unsqueeze(-1)
            dx, dy = x[:, 0] - x0, x[:, 1] - y0
            across, up = 2 * a * dx + b * dy, b * dx + 2 * c * dy
            bump = height * ((dx * across + dy * up) / 2).clamp(-40, 4).exp()
            return -torch.stack([(bump * across).sum(0), (bump * up).sum(0)], -1)

        def gap(x: Tensor) -> Tensor:
            return (x[:, 0] - 0.623).square() + (x[:, 1] - 0.028).square()

        self.system = System(
            drift=force, terminal=lambda x: -2 * gap(x), event=lambda x: 0.1 - gap(x),
            start=[-0.558, 1.442], box=[[-2.0, -0.8], [1.6, 2.5]], names=["x", "y"],
            noise=noise, horizon=horizon, time_steps=time_steps,
        )  # fmt: skip


class Pendulum(ShippedSystem):
    """That of Gymnasium, in its units of reward: it hangs down, too weak to go straight up."""

    def __init__(
        self, *, noise: Positive = 0.01, horizon: Positive = 5.0, time_steps: Count = 100
    ) -> None:
        def running(x: Tensor) -> Tensor:
            angle = x[:, 0] - math.tau * (x[:, 0] / math.tau).round()
            return (angle * angle).mul_(-20).addcmul(x[:, 1], x[:, 1], value=-2)

        self.system = System(
            drift=lambda x: torch.stack([x[:, 1], 15 * x[:, 0].sin()]).T, running=running,
            control=[[0.0], [3.0]], control_cost=0.04, limit=2.0, start=[math.pi, 0.0],
            period=[math.tau, None], box=[[-math.pi, -10], [math.pi, 10]], names=["angle", "speed"],
            noise=noise, horizon=horizon, time_steps=time_steps,
        )  # fmt: skip


class MountainCar(ShippedSystem):
    """That of Gymnasium, with time in its steps. The car stops at the flag, and then earns 100."""

    def __init__(
        self, *, noise: Positive = 0.001, horizon: Positive = 999.0, time_steps: Count = 333
    ) -> None:
        def drift(x: Tensor) -> Tensor:
            place, speed = x.T
            # The wall on the left stops the car over a few steps.
            brake = 0.3 * speed.clamp_max(0) * (place < -1.2)
            velocity = torch.stack([speed, -0.0025 * (3 * place).cos() - brake], -1)
            return velocity * (place < 0.45).unsqueeze(-1)

        self.system = System(
            drift=drift, terminal=lambda x: 100 * ((x[:, 0] - 0.42) / 0.004).sigmoid(),
            control=[[0.0], [0.0015]], control_cost=0.2, limit=1.0, start=[-0.5, 0.0],
            box=[[-1.4, -0.08], [0.65, 0.08]], names=["position", "velocity"],
            noise=noise, horizon=horizon, time_steps=time_steps,
        )  # fmt: skip


class PythonSystem(ShippedSystem):
    """The user's own: the system itself, or a function that makes it."""

    def __init__(
        self, *, factory: Function, time_steps: Count | None = None, protocol: TableFile = None
    ) -> None:
        if factory is None:
            raise InputError("system=python needs system.factory, as FILE.py:NAME.")
        make = load_callable(factory) if isinstance(factory, str) else factory
        try:
            made = make()
        except Exception as error:
            raise InputError(f"system.factory failed: {describe(error)}.") from error
        if not isinstance(made, System | Driven):
            raise InputError(
                f"system.factory gave {type(made).__name__}, not a System or a Driven."
            )
        self.system = replace(made, time_steps=time_steps) if time_steps else made
        if protocol and not isinstance(made, Driven):
            raise InputError("system.protocol is for a potential with knobs.")
        self.system = self.system.following(protocol) if protocol else self.system
