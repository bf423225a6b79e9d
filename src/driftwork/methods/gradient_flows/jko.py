"""The scheme of Jordan, Kinderlehrer and Otto (1998): ρ' minimises F + W2(ρ, ρ')² / 2τ.

The whole flow is run a second time with steps twice as long. The scheme is of first order, so the
difference between the two is an estimate of the error of the first.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Annotated, Literal

import numpy as np
import torch
from annotated_types import Ge
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.functional import FreeEnergy
from driftwork.core.method import SILENT, Monitor
from driftwork.core.options import Count
from driftwork.devices.memory import require_memory
from driftwork.methods.gradient_flows.base import (
    FlowSolver,
    Trajectory,
    kept_steps,
    smoothness_warnings,
)
from driftwork.methods.gradient_flows.fokker_planck import GridFlow
from driftwork.methods.gradient_flows.proximal import Cloud, proximal_step
from driftwork.numerics.grids import Grid

# From a number of steps to the state and the free energy at the start and after each.
Course = Callable[[int], Iterator[tuple[Tensor, float]]]
_MAX_ERROR, _SPILLED = 0.1, 1e-6


class JKO(FlowSolver):
    """The options are described in `conf/model/jko.yaml`."""

    def __init__(
        self,
        functional: FreeEnergy,
        *,
        steps: Count | None = None,
        space: Literal["auto", "grid", "particles"] = "auto",
        cells: Annotated[int, Ge(8)] | None = None,
        lower: float | list[float] | None = None,
        upper: float | list[float] | None = None,
        particles: Annotated[int, Ge(32)] = 2048,
    ) -> None:
        dim, fits = functional.dim, functional.dim <= 2 and not functional.collective
        self.on_grid = fits if space == "auto" else space == "grid"
        super().__init__(functional, steps or (100 if self.on_grid else 40))
        if self.on_grid and not fits:
            raise InputError("A grid takes one or two dimensions, and no collective energy.")
        if not self.on_grid and (functional.mobility or (lower, upper) != (None, None)):
            raise InputError("A mobility and walls need a grid, in one or two dimensions.")
        self.cells, self.particles = cells or (512 if dim == 1 else 80), particles
        size = 4000 * self.cells**dim if self.on_grid else 8 * particles * dim * (8 * dim + 300)
        require_memory(size, "model.cells" if self.on_grid else "model.particles")
        self.walls = torch.stack([_wall(each, functional) for each in (lower, upper)])
        if (self.walls[0] >= self.walls[1]).any():
            raise InputError("model.lower must be below model.upper.")

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        monitor.show("laying out", 0.0)
        grid = self._grid() if self.on_grid else None
        course = _on_grid(self.functional, grid) if grid else self._on_particles(generator)
        trajectory = self._recorded(course, self.steps, grid, monitor, "proximal steps")
        warnings = (
            self._grid_warnings(trajectory)
            if grid
            else smoothness_warnings(self.functional, trajectory.frames)
        )
        metrics = dict(trajectory.metrics)
        if self.steps > 1:
            rough = self._recorded(course, self.steps // 2, grid, monitor, "checking the step size")
            metrics["step_error"] = error = self._distance(trajectory, rough)
            if not error <= _MAX_ERROR:
                warnings.append(
                    f"The steps are long: the flow is off by about {error:.2f} standard deviations "
                    "on the way. Raise steps."
                )
        else:
            warnings.append("The error of a single step cannot be estimated.")
        self.found = replace(trajectory, metrics=metrics, warnings=warnings)

    def _recorded(
        self, course: Course, steps: int, grid: Grid | None, monitor: Monitor, phase: str
    ) -> Trajectory:
        kept, frames, tau = kept_steps(steps), [], self.functional.horizon / steps
        for step, (frame, free_energy) in enumerate(course(steps)):
            frames += [frame] * (step in kept)
            if steps == self.steps:
                monitor.record(step, {"free_energy": free_energy})
            monitor.show(phase, step / steps, {"free_energy": free_energy})
        return Trajectory(
            [k * tau for k in kept], torch.stack(frames), grid, {"free_energy": free_energy}
        )

    def _distance(self, fine: Trajectory, rough: Trajectory) -> float:
        """The largest gap in a mean or a spread, in units of the spread."""
        ours, theirs = (torch.cat(each.moments(), 1).cpu().numpy() for each in (fine, rough))
        ours = np.stack([np.interp(rough.times, fine.times, each) for each in ours.T], 1)
        spread = np.maximum(np.split(ours, 2, 1)[1], self.functional.std.cpu().numpy() / 4)
        return float((abs(ours - theirs) / np.tile(spread, 2)).max())

    def _on_particles(self, generator: torch.Generator) -> Course:
        functional = self.functional
        start = [Cloud.at_start(functional, self.particles, generator) for _ in range(2)]

        def course(steps: int) -> Iterator[tuple[Tensor, float]]:
            fitted, judge = start
            for step in range(steps + 1):
                if step:
                    tau = functional.horizon / steps
                    # New partners at each step, or each particle would keep to its own few.
                    order = torch.randperm(
                        self.particles, generator=generator, device=judge.x.device
                    )
                    mixed = (replace(each, x=each.x[order]) for each in (fitted, judge))
                    moved = proximal_step(functional, next(mixed), next(mixed), tau, generator)
                    fitted, judge = (replace(each, x=each.x[order.argsort()]) for each in moved)
                yield judge.x, float(judge.free_energy(functional))

        return course

    def _grid(self) -> Grid:
        """Where there is no wall, a rough flow on a wider and wider grid shows how far it goes."""
        functional, free = self.functional, self.walls.isnan()
        outwards = torch.tensor([[-1.0], [1.0]]).to(self.walls)
        inside = functional.mean.fmax(self.walls[0]).fmin(self.walls[1])
        box = (inside + 6 * outwards * functional.std).where(free, self.walls)
        for _ in range(12 if free.any() else 0):
            grid = Grid(box[0], box[1], min(self.cells, 256 if functional.dim == 1 else 40))
            ever = torch.stack([mass for mass, _ in _on_grid(functional, grid)(16)]).amax(0)
            reach = torch.stack(grid.points[ever > _SPILLED / 10].aminmax(dim=0))
            touched = free & ((reach - box).abs() < grid.spacing)
            if not touched.any():
                box = (reach + outwards * grid.spacing).where(free, box)
                break
            box = box + touched * outwards * (box[1] - box[0]) / 2
        return Grid(box[0], box[1], self.cells)

    def _grid_warnings(self, trajectory: Trajectory) -> list[str]:
        grid = trajectory.grid
        assert grid
        warnings, edges = [], torch.stack([grid.lower, grid.upper])[:, None]
        beside = ((grid.points - edges).abs() < grid.spacing) & self.walls.isnan()[:, None]
        if (spilled := float((trajectory.frames @ beside.any(2).any(0).double()).max())) > 1e-3:
            warnings.append(
                f"{spilled:.1%} of the mass reaches the edge of the grid, which holds it back."
            )
        # Second differences that are as large as the values mean features of a cell or two.
        shaped = trajectory.frames.unflatten(1, grid.shape)
        bends = [shaped.diff(2, k).abs().flatten(1).sum(1).max() for k in range(1, shaped.ndim)]
        if max(bends) > 0.5:
            warnings.append(
                "The density has features as narrow as the grid's cells. Raise model.cells."
            )
        return warnings


def _on_grid(functional: FreeEnergy, grid: Grid) -> Course:
    flow = GridFlow(functional, grid)

    def course(steps: int) -> Iterator[tuple[Tensor, float]]:
        mass = flow.start()
        for step in range(steps + 1):
            mass = flow.step(mass, functional.horizon / steps) if step else mass
            yield torch.from_numpy(mass).to(grid.lower), flow.free_energy(mass)

    return course


def _wall(value: float | list[float] | None, functional: FreeEnergy) -> Tensor:
    given = functional.mean.new_tensor(torch.nan if value is None else value).reshape(-1)
    if len(given) not in (1, functional.dim):
        raise InputError(f"A wall needs one number, or {functional.dim}.")
    return given.expand(functional.dim)
