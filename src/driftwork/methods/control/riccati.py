"""The exact control of a linear system with quadratic rewards."""

from dataclasses import replace

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.method import SILENT, Monitor, Solver
from driftwork.core.system import Dynamics, Outcome
from driftwork.methods.control.base import Steering
from driftwork.numerics.control.riccati import riccati


class RiccatiControl(Steering, Solver):
    """Solving takes so little time that nothing is stored."""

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
        found = super().assess(n, generator)
        figures = {key: found.figures[key] for key in ("reward", "reward_stderr")}
        value = float(self.value(0.0, self.system.start[None]))
        # Weights that are few say nothing against an exact answer, but sound ones may.
        gap, noise = abs(found.figures["value"] - value), found.figures["value_stderr"]
        differs = not found.doubts and gap > 4 * noise + 0.02 * abs(value)
        doubts = ["Simulated paths give another value: the system may not be quadratic."] * differs
        return replace(found, figures=figures | {"value": value}, doubts=doubts)
