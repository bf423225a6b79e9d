"""Proximal steps of a free energy, on a grid or on particles."""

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
from driftwork.core.options import Count, Function, Keywords
from driftwork.devices.memory import require_memory
from driftwork.methods.gradient_flows.base import FlowSolver, Trajectory, jump_warnings, kept_steps
from driftwork.methods.gradient_flows.fokker_planck import GridFlow
from driftwork.methods.gradient_flows.proximal import Particles, proximal_step
from driftwork.nn.own import own_network
from driftwork.numerics.grids import Grid

# From a number of steps to the state and the free energy at the start and after each.
Flow = Callable[[int], Iterator[tuple[Tensor, float]]]
_MAX_ERROR, _SPILLED = 0.1, 1e-6


class JKO(FlowSolver):
    """The scheme of Jordan, Kinderlehrer and Otto (1998): ρ' minimises F + W2(ρ, ρ')² / 2τ.

    It is of first order, so a second run with steps twice as long estimates its error.

    Args:
        steps: By default 100 on a grid, and 40 with particles.
        space: "auto" is a grid in up to two dimensions, unless there is a `module`.
        cells, lower, upper: The grid's cells along each axis, and its reflecting walls, if any.
        particles: How many the maps are fitted on. As many are held out.
        module, kwargs: Your smooth network, made as `module(d, d, **kwargs)`, from standardised
            points `(n, d)` to `(n, d)`. It is the nonlinear part of each step's map.
    """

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
        module: Function = None,
        kwargs: Keywords = None,
    ) -> None:
        dim, fits = functional.dim, functional.dim <= 2 and not functional.collective
        self.on_grid = fits and not module if space == "auto" else space == "grid"
        super().__init__(functional, steps or (100 if self.on_grid else 40))
        if self.on_grid and not fits:
            raise InputError("A grid takes one or two dimensions, and no collective energy.")
        if not self.on_grid and (functional.mobility or (lower, upper) != (None, None)):
            raise InputError(
                "functional.mobility, model.lower and model.upper need model.space=grid, which "
                "takes one or two dimensions."
            )
        self.network = None
        if module or kwargs:
            if self.on_grid or not functional.temperature:
                raise InputError("model.module needs particles, and functional.temperature > 0.")
            given = (dim, dim), (torch.zeros(2, dim),), (2, dim)
            self.network = own_network(module, kwargs, *given).eval()
        self.cells, self.particles = cells or (512 if dim == 1 else 80), particles
        size = 4000 * self.cells**dim if self.on_grid else 8 * particles * dim * (8 * dim + 300)
        require_memory(size, "model.cells" if self.on_grid else "model.particles")
        self.walls = torch.stack([_wall(each, functional) for each in (lower, upper)])
        if (self.walls[0] >= self.walls[1]).any():
            raise InputError("model.lower must be below model.upper.")

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        monitor.show("laying out", 0.0)
        grid = self._grid() if self.on_grid else None
        states = _on_grid(self.functional, grid) if grid else self._on_particles(generator)
        trajectory = self._recorded(states, self.steps, grid, monitor, "proximal steps")
        if grid:
            warnings = self._grid_warnings(grid, trajectory.frames)
        else:
            warnings = jump_warnings(self.functional, trajectory.frames)
        metrics = dict(trajectory.metrics)
        if self.steps > 1:
            rough = self._recorded(states, self.steps // 2, grid, monitor, "checking the step size")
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
        self, states: Flow, steps: int, grid: Grid | None, monitor: Monitor, phase: str
    ) -> Trajectory:
        kept, frames, tau = kept_steps(steps), [], self.functional.horizon / steps
        for step, (frame, free_energy) in enumerate(states(steps)):
            frames += [frame] * (step in kept)
            if steps == self.steps:
                monitor.record(step, {"free_energy": free_energy})
            monitor.show(phase, step / steps, {"free_energy": free_energy})
        metrics = {"free_energy": free_energy}
        return Trajectory([k * tau for k in kept], torch.stack(frames), grid, metrics)

    def _distance(self, fine: Trajectory, rough: Trajectory) -> float:
        """The largest gap in a mean or a spread, in units of the spread."""
        ours, theirs = (torch.cat(each.moments(), 1).cpu().numpy() for each in (fine, rough))
        ours = np.stack([np.interp(rough.times, fine.times, each) for each in ours.T], 1)
        spread = np.maximum(np.split(ours, 2, 1)[1], self.functional.std.cpu().numpy() / 4)
        return float((abs(ours - theirs) / np.tile(spread, 2)).max())

    def _on_particles(self, generator: torch.Generator) -> Flow:
        functional = self.functional
        start = [Particles.at_start(functional, self.particles, generator) for _ in range(2)]

        def states(steps: int) -> Iterator[tuple[Tensor, float]]:
            (fitted, held_out), tau = start, functional.horizon / steps
            yield held_out.x, float(held_out.free_energy(functional))
            for _ in range(steps):
                # New partners at each step, or each particle would keep to its own few.
                order = torch.randperm(self.particles, generator=generator, device=fitted.x.device)
                fitted, held_out = (replace(each, x=each.x[order]) for each in (fitted, held_out))
                moved = proximal_step(functional, fitted, held_out, tau, generator, self.network)
                fitted, held_out = (replace(each, x=each.x[order.argsort()]) for each in moved)
                yield held_out.x, float(held_out.free_energy(functional))

        return states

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

    def _grid_warnings(self, grid: Grid, frames: Tensor) -> list[str]:
        warnings, edges = [], torch.stack([grid.lower, grid.upper])[:, None]
        beside = ((grid.points - edges).abs() < grid.spacing) & self.walls.isnan()[:, None]
        if (at_edge := float((frames @ beside.any(2).any(0).double()).max())) > 1e-3:
            warnings.append(f"{at_edge:.1%} of the mass is held back by the edge of the grid.")
        # Second differences that are as large as the values mean features of a cell or two.
        shaped = frames.unflatten(1, grid.shape)
        bends = [shaped.diff(2, k).abs().flatten(1).sum(1).max() for k in range(1, shaped.ndim)]
        if max(bends) > 0.5:
            warnings.append("The density has features as narrow as a cell. Raise model.cells.")
        return warnings


def _on_grid(functional: FreeEnergy, grid: Grid) -> Flow:
    flow = GridFlow(functional, grid)

    def states(steps: int) -> Iterator[tuple[Tensor, float]]:
        mass = flow.start()
        for step in range(steps + 1):
            mass = flow.step(mass, functional.horizon / steps) if step else mass
            yield torch.from_numpy(mass).to(grid.lower), flow.free_energy(mass)

    return states


def _wall(value: float | list[float] | None, functional: FreeEnergy) -> Tensor:
    given = functional.mean.new_tensor(torch.nan if value is None else value).reshape(-1)
    if len(given) not in (1, functional.dim):
        raise InputError(f"model.lower and model.upper take one number, or {functional.dim}.")
    return given.expand(functional.dim)
