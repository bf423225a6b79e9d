"""Two searches for a global minimum. Each makes many runs at once, which check each other."""

from abc import abstractmethod
from collections.abc import Iterator
from typing import Annotated

import numpy as np
import torch
from annotated_types import Ge
from scipy.optimize import minimize
from torch import Tensor

from driftwork.core.method import SILENT, Monitor, Solver
from driftwork.core.objective import Objective
from driftwork.core.options import Count
from driftwork.core.random import normal, uniform
from driftwork.core.state import Stored
from driftwork.devices.memory import require_memory
from driftwork.numerics.derivatives import gradient

Starts = Annotated[int, Ge(2)]
_POLISHED = 8


class Search(Solver):
    """`points` and `values` are the ends of the best runs, in order, after a local descent."""

    points: Stored[Tensor]
    values: Stored[Tensor]
    steps_taken = 0

    def __init__(self, objective: Objective, steps: int, starts: int, batch: int = 1) -> None:
        super().__init__()
        require_memory(64 * starts * batch * len(objective.lower), "model.starts")
        require_memory(40 * steps, "steps")
        self.objective, self.starts = objective, starts
        self.steps = self.steps_taken = steps
        self.points, self.values = objective.lower[None], objective.lower[:0]

    @abstractmethod
    def iterate(self, z: Tensor, generator: torch.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        """After each step, a point of each run in the unit cube, and its value."""

    @torch.no_grad()
    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        objective = self.objective
        best = uniform((self.starts, len(objective.lower)), objective.lower, generator)
        lowest = objective(best)
        for step, (z, value) in enumerate(self.iterate(best, generator), 1):
            best, lowest = z.where((value < lowest)[:, None], best), value.minimum(lowest)
            if step % -(-self.steps // 100) == 0:
                curves = {"lowest": float(lowest.min()), "median": float(value.median())}
                monitor.record(step, curves)
                monitor.show("searching", step / self.steps)
        ends = torch.stack([self._polished(each) for each in best[lowest.argsort()[:_POLISHED]]])
        self.values, order = objective(ends).sort()
        self.points = objective.place(ends[order])

    def _polished(self, z: Tensor) -> Tensor:
        def both(flat: np.ndarray) -> tuple[float, np.ndarray]:
            point = torch.from_numpy(flat).to(z)[None]
            return float(self.objective(point)), gradient(self.objective, point)[0].cpu().numpy()

        start, options = z.clamp(0, 1).cpu().numpy(), {"ftol": 1e-14, "gtol": 1e-10, "maxiter": 500}
        bounds = [(0, 1)] * len(z)
        found = minimize(both, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options)
        return torch.from_numpy(found.x).to(z) if found.fun <= float(self.objective(z[None])) else z


class Smoothing(Search):
    """Descent on the local entropy u (Chaudhari et al., 2017) while its width γ shrinks.

    A step x ← x - γ ∇u goes to the mean of Gaussian samples about x, weighted by exp(-β f).

    Args:
        steps, starts, samples: The steps, the runs, and the samples for each run and step.
    """

    def __init__(
        self,
        objective: Objective,
        *,
        steps: Count = 300,
        starts: Starts = 16,
        samples: Annotated[int, Ge(4)] = 512,
    ) -> None:
        super().__init__(objective, steps, starts, samples)
        self.samples = samples

    def iterate(self, z: Tensor, generator: torch.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        for width in torch.logspace(-0.5, -3, self.steps).tolist():
            noise = normal((len(z), self.samples // 2, z.shape[1]), z, generator)
            near = (z[:, None] + width * torch.cat([noise, -noise], 1)).clamp(0, 1)
            values = self.objective(near)
            # β is set by the spread of the values, so that many of the samples count.
            low, middle = values.amin(1, keepdim=True), values.median(1, keepdim=True).values
            weight = (-2 * (values - low) / (middle - low)).nan_to_num(0.0).softmax(1)
            z = (weight.unsqueeze(1) @ near)[:, 0]
            # A narrow well that the smoothing ignores is still kept, if a sample falls into it.
            yield near[torch.arange(len(z)), values.argmin(1)], low[:, 0]


class SimulatedAnnealing(Search):
    """Metropolis's chains on exp(-f / T), while T falls (Kirkpatrick et al., 1983).

    Args:
        steps, starts: The steps, and the chains.
    """

    def __init__(
        self, objective: Objective, *, steps: Count = 10_000, starts: Starts = 128
    ) -> None:
        super().__init__(objective, steps, starts)

    def schedule(self) -> Tensor:
        """T at each step, in units of the spread of f over the box."""
        return torch.logspace(0, -5, self.steps)

    def iterate(self, z: Tensor, generator: torch.Generator) -> Iterator[tuple[Tensor, Tensor]]:
        value = self.objective(z)
        initial = float((value - value.median()).abs().nanmedian().nan_to_num(1.0, 1.0)) or 1.0
        block = max(2, 2**16 // z.numel() // 2 * 2)
        for cooling in self.schedule().to(z).split(block):
            # Moves of every length, and every other time along a single axis.
            length, chance, axis = uniform((3, len(cooling), len(z), 1), z, generator)
            moves = normal((len(cooling), *z.shape), z, generator) * 10 ** (-0.3 - 3 * length)
            chosen = (axis[1::2] * z.shape[1]).long()
            moves[1::2] *= torch.arange(z.shape[1], device=z.device) == chosen
            allowed = -initial * cooling[:, None] * chance[..., 0].log()
            for move, rise in zip(moves, allowed, strict=True):
                # Reflected at the walls, which a move seldom passes by more than the box's width.
                tried = move.add_(z).abs_().sub_(1).abs_().neg_().add_(1).clamp_min_(0)
                new = self.objective(tried)
                taken = new < rise.add_(value)
                z, value = tried.where(taken[:, None], z), new.where(taken, value)
                yield z, value
