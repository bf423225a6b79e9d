"""Transport with no entropy: the cheapest plan between the points, or between two Gaussians."""

import importlib
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from driftwork.core.method import SILENT, Monitor
from driftwork.core.options import Function, Positive
from driftwork.core.snapshots import Snapshots, Verdict
from driftwork.core.state import Stored
from driftwork.methods.transport.base import Coupler
from driftwork.numerics.transport import exact
from driftwork.numerics.transport.bures import GaussianMap, gaussian_map
from driftwork.numerics.transport.costs import blocks, costs_of, gathered


class ExactTransport(Coupler):
    """Kantorovich's problem: the plan P with the two marginals that minimises ⟨C, P⟩.

    Args:
        power: The cost is |x - y|^power / power.
        cost: Instead, a function from `(n, d)` and `(m, d)` to `(n, m)`.
    """

    found: Stored[exact.ExactPlan]
    plans = True

    def __init__(
        self, snapshots: Snapshots, *, power: Positive = 2.0, cost: Function = None
    ) -> None:
        super().__init__(snapshots)
        chosen: Any = cost or power
        self.cost = (chosen,)
        self.sorted = snapshots.x.shape[1] == 1 and not cost and power >= 1
        if len(snapshots.x) and not self.sorted:
            # Imports are no part of the time of a fit.
            importlib.import_module("driftwork.numerics.transport.simplex")
            exact.require_exact(len(snapshots.x), len(snapshots.y))
            costs_of(snapshots.x, snapshots.y, self.cost[0])

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        monitor.show("solving", 0.0)
        sets = self.snapshots
        self.found = exact.exact_transport(sets.x, sets.y, sets.a, sets.b, cost=self.cost[0])
        monitor.record(1, {"cost": self.found.cost})

    def assess(self) -> Verdict:
        found, sets = self.found, self.snapshots
        sides = (found.rows, sets.a), (found.columns, sets.b)
        error = sum(float((at.bincount(found.mass, len(w)) - w).abs().sum()) for at, w in sides)
        metrics = {"cost": found.cost, "marginal_error": error, "converged": found.converged}
        metrics["action"] = found.action
        if self.cost == (2,):
            metrics["w2"] = found.action**0.5
        return metrics, [] if found.converged else ["The simplex stopped short of the optimum."]

    def end(self, x: Tensor, backward: bool, generator: torch.Generator) -> Tensor:
        found, sets = self.found, self.snapshots.reversed() if backward else self.snapshots
        if self.sorted:
            return exact.quantile_map(x, sets.x, sets.y, sets.a, sets.b)
        moves = [found.x[found.rows], found.y[found.columns]][:: -1 if backward else 1]
        starts, ends = exact.barycentres(moves[0], moves[1], found.mass)
        # A new point moves as its nearest neighbour does.
        parts = (x[rows].double() for rows in blocks(len(x), len(starts), x.device))
        centre = starts.double().mean(0)
        found_at = (torch.cdist(p - centre, starts - centre).argmin(1) for p in parts)
        nearest = gathered(found_at, torch.empty_like(x[:, 0], dtype=torch.long))
        return x + (ends - starts)[nearest]


@dataclass(frozen=True)
class Maps:
    forward: GaussianMap
    backward: GaussianMap


class GaussianTransport(Coupler):
    """The optimal map between Gaussians with the sets' moments: see `gaussian_map`. No options."""

    found: Stored[Maps]

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        both = self.snapshots, self.snapshots.reversed()
        self.found = Maps(*(gaussian_map(each.x, each.y, each.a, each.b) for each in both))
        monitor.record(1, {"cost": self.found.forward.distance**2 / 2})

    def assess(self) -> Verdict:
        w2 = self.found.forward.distance
        return {"cost": w2**2 / 2, "w2": w2, "action": w2**2, "converged": True}, []

    def end(self, x: Tensor, backward: bool, generator: torch.Generator) -> Tensor:
        return (self.found.backward if backward else self.found.forward)(x)
