"""The Schrödinger bridge on a grid, for a reference process with a drift."""

import itertools
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import torch
from annotated_types import Interval
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.method import SILENT, Monitor, Solver
from driftwork.core.options import Count, Function, Positive
from driftwork.core.random import normal, uniform
from driftwork.core.snapshots import Snapshots, Verdict
from driftwork.core.state import Stored
from driftwork.devices.memory import require_memory
from driftwork.methods.transport.base import TransportMethod
from driftwork.numerics.grids import Grid
from driftwork.numerics.transport.scaling import Array, scale
from driftwork.numerics.transport.sinkhorn import unconverged

# A Gaussian step narrower than this many cells loses its variance on the grid.
_NARROWEST, _MOST_STEPS, _TINY, _MAX_KL = 0.65, 32, 1e-290, 150


@dataclass(frozen=True)
class Fields:
    """`means (steps, cells, d)` of the reference's steps; ψ and ψ† are `(steps + 1, cells)`."""

    grid: Grid
    means: Tensor
    psi: Tensor
    dagger: Tensor
    error: float
    iterations: int


class GridBridge(TransportMethod, Solver):
    """Solves Schrödinger's (1931) system ρ₀ = ψ₀ ψ†₀, ρ₁ = ψ₁ ψ†₁ for dx = f(t, x) dt + √ε dW.

    That reference carries ψ backwards and ψ† forwards, and each is matched to its end in turn. The
    density at any time is ψ ψ†, and points move by Doob's transform of the reference's steps.

    Args:
        steps, tolerance: The most iterations, and the L1 error of the marginals at which to stop.
        epsilon, drift: ε, by default half a column's variance; f, from t and `(n, d)` to `(n, d)`.
        cells: Along each axis. By default 512 in one dimension, and 64 in two.
    """

    found: Stored[Fields]

    def __init__(
        self,
        snapshots: Snapshots,
        *,
        steps: Count = 3000,
        epsilon: Positive | None = None,
        drift: Function = None,
        cells: Annotated[int, Interval(ge=8, le=4096)] | None = None,
        tolerance: Positive = 1e-4,
    ) -> None:
        super().__init__(snapshots, epsilon)
        dim = snapshots.x.shape[1]
        self.steps, self.tolerance, self.cells = steps, tolerance, cells or (512, 64)[dim > 1]
        self.drifts = drift is not None
        if dim > 2 or self.cells**dim > 2**14:
            raise InputError(
                "model=grid_bridge takes one column, or two with up to model.cells=128. For more, "
                "use model=bridge."
            )
        if len(snapshots.x):
            self._laid_out = self._lay_out(drift)

    def unit(self) -> float:
        return 5 * self.snapshots.variance()

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        (grid, means), sets = self._laid_out, self.snapshots
        a, b = grid.deposit(sets.x, sets.a), grid.deposit(sets.y, sets.b)
        kernels = [self._kernel(grid, each, len(means)) for each in means]
        psi, dagger = a.new_empty(2, len(means) + 1, len(a))
        starts, ends = a > 0, b > 0
        sweeps = itertools.count(1)

        def sweep(v: Array) -> tuple[Array, Array]:
            psi[-1] = b.masked_scatter(ends, torch.from_numpy(v).to(b)) * b
            for k, (first, second) in reversed([*enumerate(kernels)]):
                psi[k] = (first @ psi[k + 1].view(grid.cells, -1) * second).sum(1).clamp_min(_TINY)
            dagger[0] = a / psi[0]
            for k, (first, second) in enumerate(kernels):
                dagger[k + 1] = (first.T @ (dagger[k, :, None] * second)).flatten()
            done, error = next(sweeps), float((psi[-1] * dagger[-1] - b).abs().sum())
            monitor.record(done, {"marginal_error": error})
            monitor.show("matching the ends", done / self.steps)
            return psi[0, starts].cpu().numpy(), (dagger[-1] * b)[ends].cpu().numpy()

        given = a[starts].cpu().numpy(), b[ends].cpu().numpy()
        with np.errstate(all="ignore"):
            found = scale(sweep, *given, self.tolerance, self.steps, 300, 1e-12)
        self.found = Fields(grid, means, psi, dagger, found.error, found.iterations)

    @property
    def steps_taken(self) -> int:
        return self.found.iterations

    def densities(self) -> Tensor:
        """The mass in each cell, at each of the evenly spaced times."""
        return self.found.psi * self.found.dagger

    def assess(self) -> Verdict:
        found, mass = self.found, self.densities()
        converged = found.error <= self.tolerance
        warnings = [] if converged else [unconverged(found.error, self.tolerance)]
        if (edge := float(mass[:, found.grid.at_edge()].sum(1).max())) > 0.002:
            warnings.append(f"On the way, {edge:.1%} of the mass reaches the edge of the grid.")
        moves = (found.means - found.grid.points).unflatten(1, found.grid.shape)
        for axis, spacing in enumerate(found.grid.spacing.tolist()):
            (slope,) = torch.gradient(moves[..., axis], spacing=spacing, dim=axis + 1)
            if float((slope.abs().flatten(1) * mass[:-1]).sum(1).mean()) > 0.5:
                warnings.append("The drift changes too much within a step. Raise model.cells.")
                break
        kl = mass[-1] @ found.psi[-1].clamp_min(_TINY).log() - mass[0] @ found.psi[0].log()
        if not kl < _MAX_KL:
            warnings.append("The bridge is too far from the reference. Raise model.epsilon.")
        kl = kl + (0 if self.drifts else self._shift().square().sum() / (2 * self.epsilon))
        metrics = {"epsilon": self.epsilon, "marginal_error": found.error, "converged": converged}
        metrics |= {"path_kl": float(kl), "time_steps": len(found.means)}
        return metrics, warnings + self.noise_warnings()

    def move(self, x: Tensor, time: float, backward: bool, generator: torch.Generator) -> Tensor:
        grid, count = self.found.grid, len(self.found.means)
        if not (inside := grid.holds(x)).all():
            raise InputError(f"{int((~inside).sum())} of the points lie outside the grid.")
        gone = count * (1 - time if backward else time)
        cell = before = grid.cell_of(x)
        offset = x - grid.points[cell]
        taken = min(int(gone) + 1, count)
        for k in range(count - 1, count - 1 - taken, -1) if backward else range(taken):
            before, cell = cell, self._step(k, cell, backward, generator)
        share = gone - taken + 1
        width = (self.epsilon / count * share * (1 - share)) ** 0.5
        centre = grid.points[before].lerp(grid.points[cell], share)
        return (centre + offset + width * normal(x.shape, x, generator)).to(x)

    def _step(self, k: int, cell: Tensor, backward: bool, generator: torch.Generator) -> Tensor:
        """The law of a step is worked out once for each cell that holds any point."""
        grid, means = self.found.grid, self.found.means
        (first, second), size = self._kernel(grid, means[k], len(means)), len(grid.points)
        level, ends = 1 - uniform(cell.shape, first, generator), torch.empty_like(cell)
        for seen in cell.unique().split(2**19 // size):
            if backward:
                shares = first.T[seen // second.shape[1]] * second.T[seen % second.shape[1]]
                shares *= self.found.dagger[k].clamp_min(_TINY)
            else:
                shares = (first[seen, :, None] * second[seen, None]).flatten(1)
                shares *= self.found.psi[k + 1]
            # Row r's distribution function runs from r to r + 1, so one search serves them all.
            edges = shares.cumsum_(1).div_(shares[:, -1:].clamp_min(1e-308)).clamp_max_(1)
            edges += torch.arange(len(seen), device=cell.device)[:, None]
            own = (cell >= seen[0]) & (cell <= seen[-1])
            row = torch.searchsorted(seen, cell[own])
            found = torch.searchsorted(edges.flatten(), row + level[own])
            ends[own] = (found - row * size).clamp(0, size - 1)
        return ends

    def _kernel(self, grid: Grid, means: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """A step is a product of one Gaussian for each axis, `(cells^d, cells)`."""
        logits = (grid.axes[:, None] - means.T[..., None]).square() * (-count / 2 / self.epsilon)
        logits = logits - logits.amax(-1, keepdim=True)
        first, *second = logits.where(logits > -300, -torch.inf).softmax(-1)
        return first, second[0] if second else torch.ones_like(first[:, :1])

    def _shift(self) -> Tensor:
        """A constant drift leaves a bridge as it is, and this one keeps ψ from overflowing."""
        sets = self.snapshots
        return sets.b @ sets.y.double() - sets.a @ sets.x.double()

    def _lay_out(self, drift: Any) -> tuple[Grid, Tensor]:
        both = torch.cat([self.snapshots.x, self.snapshots.y]).double()
        low, high = both.aminmax(dim=0)
        margin = 0.05 * (high - low) + 1.6 * self.epsilon**0.5
        grid = Grid(low - margin, high + margin, self.cells)
        least = float(_NARROWEST * grid.spacing.max()) ** 2
        if self.epsilon < 2 * least:
            raise InputError(
                f"epsilon={self.epsilon:.3g} is too small for the cells. Raise model.epsilon "
                f"above {2 * least:.3g}, or raise model.cells."
            )
        count = min(int(self.epsilon / least), _MOST_STEPS if drift else 2)
        require_memory(16 * (count + 4) * len(grid.points) * self.cells, "model.cells")
        if not drift:
            return grid, (grid.points + self._shift() / count).expand(count, -1, -1).clone()
        means = []
        for k in range(count):
            x, short = grid.points, 1 / (8 * count)
            for part in range(8):
                t = k / count + part * short
                half = x + short / 2 * _velocity(drift, t, x)
                x = x + short * _velocity(drift, t + short / 2, half)
                x = x.clamp(grid.lower, grid.upper)
            means.append(x)
        return grid, torch.stack(means)


def _velocity(drift: Any, t: float, x: Tensor) -> Tensor:
    value = torch.as_tensor(drift(x.new_tensor(t), x.clone())).to(x).detach()
    if value.shape != x.shape or not value.isfinite().all():
        raise InputError(
            f"model.drift must take t and points {tuple(x.shape)} to finite values of that shape."
        )
    return value
