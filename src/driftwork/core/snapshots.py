"""Two weighted sets of points, as a method of transport sees them."""

from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import torch
from torch import Tensor

Verdict = tuple[dict[str, float], list[str]]


@dataclass(frozen=True)
class Snapshots:
    """`x (n, d)` at t = 0 and `y (m, d)` at t = 1, with float64 weights that each sum to one."""

    x: Tensor
    y: Tensor
    a: Tensor
    b: Tensor

    def reversed(self) -> "Snapshots":
        return Snapshots(self.y, self.x, self.b, self.a)

    def variances(self) -> Tensor:
        """Of each column within a set."""
        sides = (self.x.double() - self.x[0], self.a), (self.y.double() - self.y[0], self.b)
        return torch.stack([w @ (x - w @ x).square() for x, w in sides]).mean(0)

    def variance(self) -> float:
        """Their mean, which is the unit of a default ε."""
        return float(self.variances().mean()) or 1.0

    def narrowest(self) -> float:
        """The least variance of a column that varies."""
        variances = self.variances()
        return float(variances[variances > 0].min()) if variances.any() else 1.0


@runtime_checkable
class Mover(Protocol):
    """A fitted transport. It keeps its `snapshots`, so that it is used without their files.

    Attributes:
        plans: Its result is a plan between the points, and it moves them to that plan's means.
    """

    snapshots: Snapshots
    plans: bool

    def move(self, x: Tensor, time: float, backward: bool, generator: torch.Generator) -> Tensor:
        """Where points that are at t = 0, or if `backward` at t = 1, are at t = `time`."""

    def assess(self) -> Verdict:
        """Its metrics, among them `converged`, and each reason not to trust it."""
