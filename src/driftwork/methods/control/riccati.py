"""The exact control of a linear system with quadratic rewards."""

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.method import SILENT, Monitor, Solver
from driftwork.core.system import Dynamics, Outcome
from driftwork.methods.control.base import Steering
from driftwork.methods.control.riccati_equation import riccati
from driftwork.metrics.estimates import mean_metrics
from driftwork.numerics import weights


class RiccatiControl(Steering, Solver):
    """The linear-quadratic regulator (Kalman, 1960): u = Bᵀ ∇V / cost, for the V of `riccati`.

    It has no options, and solving takes so little time that nothing is stored.
    """

    steps_taken = 1

    def __init__(self, system: Dynamics) -> None:
        super().__init__(system)
        if (solution := riccati(system)) is None:
            raise InputError(
                "model=riccati needs a drift that is linear and rewards that are quadratic, as "
                "functions of x alone, no limit on the control, and a finite value."
            )
        self.solution = solution

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        # Once more, so that the time of the fit is that of the solve.
        self.solution = riccati(self.system) or self.solution
        monitor.record(1, {"value": float(self.value(0.0, self.system.start[None]))})

    def value(self, t: float, x: Tensor) -> Tensor:
        return self.solution.value(t, x.double())

    def feedback(self, t: float, x: Tensor) -> Tensor:
        return self.solution.feedback(t, x)

    def assess(self, n: int, generator: torch.Generator) -> Outcome:
        paths, value = self.paths(n, generator), float(self.value(0.0, self.system.start[None]))
        assert paths.log_weight is not None
        found, unit = weights.evidence(paths.log_weight), self.system.temperature
        warnings = self._missed(found.log_z, n, generator)
        if abs(unit * found.log_z - value) > 4 * unit * found.stderr + 0.02 * abs(value):
            # Few weights or a long time step say nothing against an exact answer.
            sound = not super().assess(n, generator).warnings
            warnings += ["Simulated paths give another value."] * sound
        advice = "The system may not be quadratic: use another model."
        warnings = [f"{each} {advice}" for each in warnings]
        return Outcome(paths, mean_metrics("reward", paths.reward) | {"value": value}, warnings)
