"""What the solvers of a gradient flow share: the frames that they keep, and drawing from them."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.functional import FreeEnergy
from driftwork.core.method import Solver
from driftwork.core.random import uniform
from driftwork.core.state import Stored
from driftwork.numerics.derivatives import jumps
from driftwork.numerics.grids import Grid
from driftwork.numerics.weights import equalise

_MOST_FRAMES = 100


@dataclass(frozen=True)
class Trajectory:
    """`frames` are masses `(k, cells)` if there is a grid, and otherwise points `(k, n, d)`."""

    times: list[float]
    frames: Tensor
    grid: Grid | None = None
    metrics: dict[str, float] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def moments(self) -> tuple[Tensor, Tensor]:
        """Each coordinate's mean and standard deviation, `(k, d)`."""
        if self.grid is None:
            return self.frames.mean(1), self.frames.std(1)
        centred = self.grid.points - self.grid.points.mean(0)
        variance = self.frames @ centred.square() - (self.frames @ centred).square()
        return self.frames @ self.grid.points, variance.clamp_min(0).sqrt()

    def draw(self, n: int, time: float | None, generator: torch.Generator) -> Tensor:
        time = self.times[-1] if time is None else time
        index = min(range(len(self.times)), key=lambda k: abs(self.times[k] - time))
        if abs(self.times[index] - time) > 1e-5 * self.times[-1]:
            raise InputError(f"time={time:g} was not kept. The nearest is {self.times[index]:g}.")
        frame, grid = self.frames[index], self.grid
        if grid is None:
            return equalise(frame, torch.zeros_like(frame[:, 0]), n, generator)
        x = equalise(grid.points, frame.log(), n, generator)
        return x + (uniform(x.shape, x, generator) - 0.5) * grid.spacing


class FlowSolver(Solver):
    """Follows ∂ρ/∂t = ∇ · (m(ρ) ∇ δF/δρ) in `steps` equal steps, and keeps a `Trajectory`."""

    found: Stored[Trajectory]
    steps_taken = 0

    def __init__(self, functional: FreeEnergy, steps: int) -> None:
        super().__init__()
        self.functional = functional
        self.steps = self.steps_taken = steps


def jump_warnings(functional: FreeEnergy, frames: Tensor) -> list[str]:
    """Particles follow gradients, which do not show a discontinuity."""
    seen = torch.cat([frames[0, :16], frames[-1, :48]])
    if functional.potential and jumps(functional.potential, seen):
        return ["The potential jumps, which particles cannot follow. Smooth it, or use a jko grid."]
    return []


def kept_steps(steps: int) -> list[int]:
    return [*range(0, steps, -(-steps // _MOST_FRAMES)), steps]
