"""Brownian motion that is pinned to a density at one end, or to points at both."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.random import stream
from driftwork.methods.control.local_entropy import ScalarField, local_entropy
from driftwork.numerics.derivatives import gradient
from driftwork.numerics.sde import Control, Process, bridge_states, simulate
from driftwork.numerics.transport.points import as_pair, as_points


@dataclass(frozen=True)
class HalfBridge:
    """The law nearest in KL to Brownian motion that has the density exp(-β f) at one end.

    Its density is exp(-β u), for the local entropy u at the distance in time from that end. Away
    from that end the drift is zero, so the other is ∓∇u, by Nelson's (1967) relation.

    Args:
        f: From `(n, d)` to `(n,)`.
        beta, horizon: The motion has the variance 1/β per unit time, until t = `horizon`.
        pinned: The end that has the density.
    """

    f: ScalarField
    beta: float = 1.0
    pinned: Literal["start", "end"] = "start"
    horizon: float = 1.0

    def forward_drift(self, t: float, x: Any) -> Tensor:
        """A step forwards in time is this drift times dt, plus noise."""
        x = as_points(x, "x")
        return torch.zeros_like(x) if self.pinned == "start" else -self._slope(self.horizon - t, x)

    def backward_drift(self, t: float, x: Any) -> Tensor:
        """A step back in time is minus this drift times dt, plus noise."""
        x = as_points(x, "x")
        return self._slope(t, x) if self.pinned == "start" else torch.zeros_like(x)

    def _slope(self, gamma: float, x: Tensor) -> Tensor:
        if gamma == 0:
            return gradient(self.f, x)
        return local_entropy(self.f, x, gamma, self.beta).gradient.to(x)


def reverse_control_cost(
    f: ScalarField,
    x: Any,
    gamma: float,
    beta: float = 1.0,
    *,
    drift: Callable[[float, Tensor], Tensor] | None = None,
    paths: int = 1000,
    time_steps: int = 50,
    seed: int = 0,
) -> tuple[float, float]:
    """E[f(X₀) + ∫ |v|² / 2 dt] and its error, over paths that go back from the point x at t = γ.

    Args:
        f, gamma, beta: As in `local_entropy`.
        drift: The backward drift v(t, x). By default the optimal one, whose cost is u(x, γ).
        paths, time_steps, seed: Of the simulation.
    """
    start = as_points(torch.as_tensor(x).reshape(1, -1), "x").double().expand(paths, -1)
    if drift is None and start.shape[1] > 3:
        raise InputError("Above three dimensions the best drift is too slow. Give drift=.")
    backward, dt = drift or HalfBridge(f, beta).backward_drift, gamma / time_steps
    times = dt * torch.arange(time_steps + 1).to(start)
    control = Control(gamma - dt / 2 - times[:-1], lambda t, x, _: -beta * backward(float(t), x))
    process = Process(times, times.diff() / beta)
    found = simulate(process, control, start, stream(seed, device=start.device))
    # Girsanov's log-ratio has the effort as its mean, and its noise cancels that of f.
    cost = f(found.end) - found.log_ratio / beta
    return float(cost.mean()), float(cost.std()) / paths**0.5


def brownian_bridge(
    x: Any, y: Any, *, epsilon: float = 1.0, time_steps: int = 100, seed: int = 0
) -> Tensor:
    """Paths `(n, time_steps + 1, d)` of xₜ = (1 - t) x + t y + √ε (Wₜ - t W₁), for t from 0 to 1.

    Args:
        x, y: The ends, each `(n, d)`.
        epsilon: The variance of the noise per unit time.
    """
    x, y = as_pair(x, y)
    if x.shape != y.shape or not epsilon > 0 or time_steps < 1:
        raise InputError("x and y must have one shape, and epsilon and time_steps be above zero.")
    times = torch.linspace(0, 1, time_steps + 1).to(x)
    process = Process(times, epsilon * times.diff())
    return bridge_states(process, x, y, stream(seed, device=x.device)).transpose(0, 1)
