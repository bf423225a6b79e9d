"""The value function on a grid, in one to three dimensions; for an event, Doob's h-transform."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import torch
from annotated_types import Ge
from torch import Tensor
from torch.nn.functional import pad

from driftwork.core.errors import InputError, RunError
from driftwork.core.method import SILENT, Monitor, Solver
from driftwork.core.state import Stored
from driftwork.core.system import Dynamics, Outcome
from driftwork.devices.memory import require_memory
from driftwork.methods.control.base import Steering
from driftwork.methods.control.bellman import control_levels, values_backwards
from driftwork.methods.control.paths import advance, flow, roll_out
from driftwork.methods.control.probing import probe
from driftwork.numerics.derivatives import gradient
from driftwork.numerics.grids import Grid
from driftwork.numerics.interpolation import read, stencil

_MOST_KEPT = 2**23


@dataclass(frozen=True)
class ValueGrid:
    """`values (k, cells)`, just before the kicks of every `every`-th step."""

    grid: Grid
    values: Tensor
    every: int


class HJB(Steering, Solver):
    """Solves the Hamilton-Jacobi-Bellman equation backwards on a grid (Bellman, 1957).

    -∂V/∂t = maxᵤ [running - cost |u|² / 2 + (drift + B u) · ∇V] + noise tr(Bᵀ ∇²V B) / 2.
    V is checked against paths under its own control, which share only the time step's error.

    Args:
        cells: Along each axis. By default 1024, 192 (320 under a limit) or 40, by dimension.
    """

    found: Stored[ValueGrid]
    steps_taken = 1

    def __init__(self, system: Dynamics, *, cells: Annotated[int, Ge(8)] | None = None) -> None:
        super().__init__(system.to(system.start.double()))
        if (dim := len(system.start)) > 3:
            raise InputError(f"A grid takes up to 3 dimensions, not {dim}. Use model=pisc.")
        self.cells = cells or (1024, 320 if self.system.limit else 192, 40)[dim - 1]
        require_memory(40 * self.cells**dim * (4**dim + 60), "model.cells")
        self.periodic = (system.period > 0).tolist()

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        system, box = self.system, self.system.box
        if box is None:
            # A rough solution shows where the controlled paths go, and the grid grows to hold them.
            seen = [roll_out(system, None, 500, generator).states.flatten(0, 1)]
            if len((probes := probe(replace(system, limit=None), 8000, generator)).gain):
                seen.append(probes.likely(500, generator)[0][..., :-1].flatten(0, 1))
            box = self._around(torch.cat(seen)[None])
            for _ in range(8):
                self._solve(box, min(self.cells, (256, 48, 20)[len(box[0]) - 1]), monitor)
                states = roll_out(system, self.feedback, 500, generator).states
                if not self._near_edge(states, 0.1).any():
                    break
                wanted = self._around(states)
                box = torch.stack([box[0].minimum(wanted[0]), box[1].maximum(wanted[1])])
        self._solve(box, self.cells, monitor)
        monitor.record(1, {"value": float(self.value(0.0, system.start[None]))})

    def value(self, t: float, x: Tensor) -> Tensor:
        """Each kept value is that at the start of its step, half a flow before the kick."""
        system, table, x = self.system, self.found, x.double()

        def kept(index: int) -> tuple[float, Tensor]:
            if index >= len(table.values):
                end = system.terminal(x) if system.terminal else torch.zeros_like(x[:, 0])
                return system.horizon, end
            time = index * table.every * system.dt
            kicked = flow(system, time, x, system.dt / 2)
            return time, self._read(table.values[index], kicked, 1 if system.limit else 3)

        index = min(int(t / system.dt / table.every + 1e-9), len(table.values) - 1)
        (early, first), (late, second) = kept(index), kept(index + 1)
        share = (t - early) / (late - early)
        return first.lerp(second, share) if share > 1e-9 else first

    def feedback(self, t: float, x: Tensor) -> Tensor:
        system, grid = self.system, self.found.grid
        step = min(int(t / system.dt), system.time_steps - 1)
        if system.limit:
            return self._best(step, x.double()).to(x)
        # Differences over a cell, along each direction in which the control pushes.
        lengths = 1 / (system.control / grid.spacing[:, None]).abs().amax(0)
        offsets = system.control.T * lengths[:, None] / 2
        probes = x.double() + torch.stack([offsets, -offsets]).unsqueeze(2)
        above, below = self._read(self._at_step(step), probes.flatten(0, 2)).view(2, -1, len(x))
        u = ((above - below).T / lengths / system.control_cost).to(x)
        most = 6 * (system.noise / system.dt) ** 0.5
        return u.clamp(-most, most)

    def assess(self, n: int, generator: torch.Generator) -> Outcome:
        system = self.system
        found = super().assess(min(n, 1000) if system.limit else n, generator)
        metrics, warnings = dict(found.metrics), list(found.warnings)
        value = float(self.value(0.0, system.start[None]))
        key = "log_probability" if self.conditions else "reward" if system.limit else "value"
        simulated, noise = metrics[key], metrics[f"{key}_stderr"]
        allowed = 0.03 if self.conditions else (0.05 if system.limit else 0.01) * abs(value)
        if not abs(value - simulated) <= 4 * noise + allowed:
            warnings.append(
                f"The grid gives {value:.4g}, and paths under its control give {simulated:.4g} ± "
                f"{noise:.2g}. Raise model.cells."
            )
        if (share := float(self._near_edge(found.paths.states, 0.0).double().mean())) > 0.005:
            warnings.append(f"{share:.1%} of the paths leave the grid. Enlarge the system's box.")
        for name, on_grid in [("value", value), ("probability", math.exp(min(value, 1)))]:
            if name in metrics:
                metrics[f"simulated_{name}"] = metrics[name]
                metrics[f"simulated_{name}_stderr"] = metrics.pop(f"{name}_stderr")
                metrics[name] = on_grid
        metrics.pop("log_probability_stderr", None)
        return Outcome(found.paths, metrics | {key.replace("reward", "value"): value}, warnings)

    def _at_step(self, step: int) -> Tensor:
        return self.found.values[min(round(step / self.found.every), len(self.found.values) - 1)]

    def _read(self, values: Tensor, x: Tensor, order: int = 1) -> Tensor:
        return read(values, stencil(self.found.grid, x, self.periodic, order))

    def _best(self, step: int, x: Tensor) -> Tensor:
        """Under a limit the value has ridges, where its gradient misleads: controls are tried."""
        system, levels = self.system, control_levels(self.system)
        u = x.new_zeros(len(x), system.control.shape[1])
        state = pad(x, (0, 1)).repeat(len(levels), 1)
        effort = system.control_cost * system.dt / 2 * levels.square()
        for column in range(u.shape[1]):
            tried = u.repeat(len(levels), 1, 1)
            tried[..., column] = levels
            after = advance(system, step, state, tried.flatten(0, 1) * system.dt)
            earned = after[:, -1]
            if step + 1 < system.time_steps:
                earned = earned + self._read(self._at_step(step + 1), after[:, :-1])
            u[:, column] = levels[(earned.view(len(levels), -1) - effort).argmax(0), 0]
        return u

    def _solve(self, box: Tensor, cells: int, monitor: Monitor) -> None:
        system, half = self.system, self.system.period / 2
        grid = Grid((-half).where(half > 0, box[0]), half.where(half > 0, box[1]), cells)
        every, kept = -(-system.time_steps * len(grid.points) // _MOST_KEPT), []
        for done, value in enumerate(values_backwards(self._on(grid), grid), 1):
            kept += [value] * ((system.time_steps - done) % every == 0)
            monitor.show("solving", done / system.time_steps)
        if not value.isfinite().all():
            raise RunError("The value is not finite on all of the grid. Give the system a box.")
        self.found = ValueGrid(grid, torch.stack(kept[::-1]), every)

    def _on(self, grid: Grid) -> Dynamics:
        return self.system

    def _around(self, states: Tensor) -> Tensor:
        low, high = states.flatten(0, 1).aminmax(dim=0)
        margin = 0.3 * (high - low) + 1e-3 * (high - low).max()
        return torch.stack([low - margin, high + margin])

    def _near_edge(self, states: Tensor, share: float) -> Tensor:
        grid = self.found.grid
        place = (states - grid.lower) / (grid.upper - grid.lower)
        return (((place - 0.5).abs() > 0.5 - share) & (self.system.period == 0)).flatten(1).any(1)


class Doob(HJB):
    """Doob's (1957) h-transform on a grid: h(t, x) = P(event | xₜ = x), and u = noise Bᵀ ∇ log h.

    It takes the arguments of `HJB`.
    """

    conditions = True

    def _on(self, grid: Grid) -> Dynamics:
        event = self.system.event
        assert event

        def softened(x: Tensor) -> Tensor:
            # Over half a cell, so that the answer does not depend on where the edge falls in one.
            width = (gradient(event, x) * grid.spacing).norm(dim=-1) / 2
            return torch.special.log_ndtr((event(x) / width.clamp_min(1e-300)).clamp_min(-1e4))

        return replace(self.system, terminal=softened)
