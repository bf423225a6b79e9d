"""Deterministic optimal control: the noise is left out, and the controls are a function of time."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from driftwork.core.method import SILENT, Monitor, Solver
from driftwork.core.options import Count
from driftwork.core.random import normal
from driftwork.core.state import Stored
from driftwork.core.system import Dynamics, Outcome, Trajectories
from driftwork.devices.memory import require_memory
from driftwork.methods.control import ddp
from driftwork.methods.control import paths as loop
from driftwork.methods.control.base import STEP_TOO_LONG, Steering
from driftwork.methods.control.search import POPULATIONS, search
from driftwork.numerics.derivatives import gradient

_PATIENCE, _MAX_RESIDUAL = 15, 0.01


@dataclass(frozen=True)
class Extremal:
    """`costates (steps + 1, d)` are at the start, and just before each kick."""

    path: Trajectories
    costates: Tensor
    residual: float
    iterations: int


class Pontryagin(Steering, Solver):
    """Finds controls with u = Bᵀ p / cost for the costate p (Pontryagin et al., 1962).

    Differential dynamic programming refines them, and the error in that condition is reported.

    Args:
        steps: The most iterations.
        starts: Random controls to refine, besides those of a global search.
    """

    noiseless, weighted = True, False
    found: Stored[Extremal]

    def __init__(self, system: Dynamics, *, steps: Count = 200, starts: Count = 48) -> None:
        super().__init__(system.to(system.start.double()))
        size = sum(system.control.shape)
        require_memory(100 * (starts + POPULATIONS) * system.time_steps * size**2, "model.starts")
        self.steps, self.starts = steps, starts

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        system = self.system
        controls = self._random(generator)
        # No control of time alone holds an unstable system, so one start is a regulator's.
        controls[:, 1:2] = ddp.regulator_path(system).controls
        plan = ddp.forward_pass(system, torch.cat([controls, search(system, generator)], 1))
        for step in range(1, self.steps + 1):
            plan = plan.rows(plan.reward(system).argsort(descending=True))
            model, before = ddp.backward_pass(system, plan), plan.reward(system)
            monitor.record(step, {"reward": float(before[0]), "residual": float(model.residual[0])})
            monitor.show("refining", step / self.steps, {"reward": float(before[0])})
            better = ddp.line_search(system, plan, model)
            gains = (after := better.reward(system)) - before
            # Another start goes on while, at its pace, it could still overtake the best.
            active = after + 30 * gains > after[0] + 1e-6 * after[0].abs()
            settled = model.residual[0] < 1e-3 or not gains[0] > 0
            if step == self.steps or (settled and not active[1:].any()):
                break
            active[0] = True
            plan = better.rows(active | (step < _PATIENCE))
        first = gradient(
            lambda x: loop.entered(system, x)[:, :-1] * model.costates[0, 0], system.start[None]
        )
        times = system.start.new_tensor(system.path_times())
        states = torch.cat([system.start[None], plan.states[:, 0, :-1]])
        path = Trajectories(times, states[None], plan.controls[None, :, 0], before[:1])
        costates = torch.cat([first, model.costates[:, 0]])
        self.found = Extremal(path, costates, float(model.residual[0]), step)

    @property
    def steps_taken(self) -> int:
        return self.found.iterations

    def feedback(self, t: float, x: Tensor) -> Tensor:
        controls = self.found.path.controls[0]
        return controls[min(int(t / self.system.dt), len(controls) - 1)].to(x).expand(len(x), -1)

    def paths(self, n: int, generator: torch.Generator) -> Trajectories:
        path = self.found.path
        parts = path.states, path.controls, path.reward
        return Trajectories(path.times, *(each.expand(n, *each.shape[1:]) for each in parts))

    def tables(self, names: list[str]) -> dict[str, dict[str, list[float]]]:
        path, costates = self.found.path, self.found.costates[-self.system.time_steps :]
        columns = {"t": path.times[1:-1], **dict(zip(names, path.states[0, 1:-1].T, strict=True))}
        columns |= {f"u{i}": each for i, each in enumerate(path.controls[0].T)}
        columns |= {f"costate_{k}": p for k, p in zip(names, costates.T, strict=True)}
        return {"extremal.csv": {name: each.tolist() for name, each in columns.items()}}

    def assess(self, n: int, generator: torch.Generator) -> Outcome:
        found = self.found
        converged, reward = found.residual < _MAX_RESIDUAL, float(found.path.reward)
        metrics = {"reward": reward, "residual": found.residual, "converged": converged}
        warnings = []
        if not converged:
            warnings.append(
                f"Pontryagin's condition is off by {found.residual:.1%}. Raise steps, or make "
                "the system's functions smooth."
            )
        metrics["time_step_bias"] = bias = self._step_bias()
        if abs(bias) > 0.01 * max(abs(reward), self.system.temperature):
            warnings.append(STEP_TOO_LONG)
        quiet = replace(self.system, noise=1e-300)
        if not reward > float(loop.roll_out(quiet, None, 1, generator).reward) + 1e-6:
            warnings.append("It found nothing better than no control. The reward may be flat.")
        return Outcome(found.path, metrics, warnings)

    def _step_bias(self) -> float:
        """Each step's error in the flow, weighted by the costate."""
        system, path, total = self.system, self.found.path, 0.0
        kicked = path.states[0, 1:-2] + path.controls[0, :-1] @ system.control.T * system.dt
        times, costates = loop.kick_times(system), self.found.costates[2:]
        for t, x, costate in zip(times, kicked[:, None], costates, strict=False):
            fine = x
            for part in range(3):
                fine = loop.flow(system, t + part * system.dt / 3, fine, system.dt / 3)
            total += float((loop.flow(system, t, x, system.dt) - fine)[0] @ costate)
        return total * 9 / 8

    def _random(self, generator: torch.Generator) -> Tensor:
        """Smooth controls `(steps, starts, m)`, from none to as strong as could be worthwhile."""
        system = self.system
        knots = normal((self.starts, system.control.shape[1], 12), system.start, generator)
        u = interpolate(knots, system.time_steps, mode="linear").permute(2, 0, 1)
        idle = ddp.forward_pass(system, 0 * u[:, :1]).reward(system).abs().nan_to_num(1.0, 1.0)
        worth = (2 * float(idle) / system.control_cost / system.horizon) ** 0.5 or 1.0
        return (system.limit or worth) * torch.linspace(0, 2, self.starts).to(u)[:, None] * u
