"""Entropic optimal transport between the points themselves."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from driftwork.core.method import SILENT, Monitor
from driftwork.core.options import Count, Function, Positive
from driftwork.core.snapshots import Snapshots, Verdict
from driftwork.core.state import Stored
from driftwork.methods.transport.base import Coupler
from driftwork.numerics.transport.costs import Costs, costs_of
from driftwork.numerics.transport.sinkhorn import MEMORY, Coupling, couple, unconverged


@dataclass(frozen=True)
class Solved:
    row: Tensor
    column: Tensor
    error: float
    converged: bool
    iterations: int
    cost: float


class Sinkhorn(Coupler):
    """The plan that minimises ⟨C, P⟩ + ε KL(P‖a ⊗ b) (Cuturi, 2013). Points go to their mean end.

    Args:
        steps, tolerance, blockwise: As `iterations` and the same names in `sinkhorn`.
        epsilon: In the units of the cost. By default about a tenth of a column's variance.
        power, cost: As in `ExactTransport`.
    """

    found: Stored[Solved]
    plans = True

    def __init__(
        self,
        snapshots: Snapshots,
        *,
        steps: Count = 20_000,
        epsilon: Positive | None = None,
        tolerance: Positive = 1e-4,
        power: Positive = 2.0,
        cost: Function = None,
        blockwise: bool = False,
    ) -> None:
        super().__init__(snapshots, epsilon)
        self.steps, self.tolerance, self.blockwise = steps, tolerance, blockwise
        # In a tuple, so that a user's own module is not converted along with this one.
        self.cost: tuple[Any] = (cost or power,)
        if len(snapshots.x):
            self.costs()

    def costs(self) -> Costs:
        return costs_of(self.snapshots.x, self.snapshots.y, self.cost[0])

    def unit(self) -> float:
        """For the quadratic cost this is close to a column's variance, and it suits any other."""
        return self.costs().spread / self.snapshots.x.shape[1] ** 0.5 or 1.0

    def coupling(self) -> Coupling:
        """With its potentials and its plan, as `driftwork.sinkhorn` gives it."""
        sets, found = self.snapshots, self.found
        return Coupling(
            self.costs(), sets.a, sets.b, self.epsilon, found.row, found.column, torch.float64,
            found.error, found.converged, found.iterations,
        )  # fmt: skip

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        def report(step: int, epsilon: float, error: float) -> None:
            monitor.record(step, {"epsilon": epsilon, "marginal_error": error})
            monitor.show("scaling", (self.epsilon / epsilon) ** 0.25)

        sets, memory = self.snapshots, 0 if self.blockwise else MEMORY
        plan = couple(
            self.costs(), sets.a, sets.b, self.epsilon, self.tolerance, self.steps, memory, report
        )
        self.found = Solved(
            plan.row, plan.column, plan.marginal_error, plan.converged, plan.iterations, plan.cost
        )

    @property
    def steps_taken(self) -> int:  # type: ignore[override]
        return self.found.iterations

    def assess(self) -> Verdict:
        found = self.found
        metrics = {"cost": found.cost, "marginal_error": found.error, "epsilon": self.epsilon}
        warnings = [] if found.converged else [unconverged(found.error, self.tolerance)]
        return metrics | {"converged": found.converged}, warnings

    def end(self, x: Tensor, backward: bool, generator: torch.Generator) -> Tensor:
        return self.coupling().map(x, backward)
