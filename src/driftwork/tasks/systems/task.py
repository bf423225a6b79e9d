"""A controlled system, as a run sees it."""

import math
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from driftwork.config.checks import convert
from driftwork.core.errors import InputError
from driftwork.core.options import NonNegative
from driftwork.core.random import stream
from driftwork.core.results import Draws
from driftwork.core.system import Timed, Trajectories
from driftwork.devices.memory import require_memory
from driftwork.io.records import numbered
from driftwork.methods.control.base import Steering
from driftwork.methods.control.paths import kick_times, roll_out
from driftwork.methods.control.riccati_equation import riccati
from driftwork.numerics import weights
from driftwork.numerics.transport.points import as_points, as_tensor
from driftwork.problems.driven import Driven
from driftwork.problems.system import System
from driftwork.tasks.pieces import in_pieces, resampled
from driftwork.tasks.sample_files import write_paths
from driftwork.tasks.task import Figures, Findings, Setup, Task


class ControlTask(Task[Steering]):
    caveat = "No check can prove that there is no better route than those that were tried."
    weighted = True

    @staticmethod
    def settings_for(given: Any) -> dict[str, Any]:
        settings = {"system": "python", "system.factory": given} if callable(given) else {}
        return settings | ({"model": "switching"} if isinstance(given, Driven) else {})

    def __init__(self, setup: Setup) -> None:
        self.problem = setup.problem()
        if not isinstance(system := self.problem.system, System):
            raise InputError("A potential with knobs is for model=switching or model=protocol.")
        like = torch.zeros((), dtype=setup.dtype or torch.float32, device=setup.device)
        self.given = system.dynamics(like)
        self.names = system.names or numbered(len(self.given.start))
        self.facts = {"dim": len(self.names), "time_steps": self.given.time_steps}

    def probes(self) -> list[float]:
        return self.given.probes()

    def draw(
        self, method: Steering, n: int, generator: torch.Generator, *, resample: bool = False
    ) -> Draws:
        """Paths `(n, times, d)`. If resampled, they are those of the optimal control."""
        size = (self.given.time_steps + 2) * len(self.names)
        require_memory(3 * self.given.start.element_size() * n * size, f"n={n}")

        def piece(count: int) -> Draws:
            paths = method.paths(count, generator)
            return Draws(paths.states, paths.log_weight)

        most = max(2**22 // size, 2048)
        if resample and method.weighted and not method.system.limit:
            return Draws(resampled(piece, n, most, generator).cpu())
        return in_pieces(piece, n, most)

    def write(self, path: Path, draws: Draws) -> None:
        write_paths(path, self.given.path_times(), draws, self.names)

    def control(self, method: Steering, t: Any, x: Any) -> Tensor:
        return self._at(method.feedback, t, x)

    def value(self, method: Steering, t: Any, x: Any) -> Tensor:
        return self._at(method.value, t, x)

    def _at(self, function: Timed, t: Any, x: Any) -> Tensor:
        """At one point or at a batch."""
        if (t := convert(t, NonNegative, "t")) > self.given.horizon:
            raise InputError(f"t={t} lies past the horizon, {self.given.horizon}.")
        x = as_tensor(x, "x").detach()
        one = x.ndim < 2 and x.numel() == len(self.names)
        points = as_points(x.reshape(1, -1) if one else x, "x", len(self.names))
        result = function(t, points.to(self.given.start)).cpu()
        return result[0] if one else result

    def evaluate(self, method: Steering, n: int, seed: int) -> Findings:
        generator = stream(seed, "evaluation", device=self.given.start.device)
        outcome = method.assess(n, generator)
        metrics, warnings = outcome.metrics | self._exact(method, generator), list(outcome.warnings)
        for key in ("value", "probability"):
            if key in metrics and (exact := metrics.get(f"{key}_exact")) is not None:
                allowed = 4 * metrics.get(f"{key}_stderr", 0) + 0.02 * abs(exact)
                if not abs(metrics[key] - exact) <= allowed:
                    warnings.append(f"The {key} differs from the exact one, {exact:.5g}.")
        if "value_exact" in metrics and "value" not in metrics:
            best, noise = metrics["value_exact"], metrics["reward_stderr"]
            if best - metrics["reward"] > 3 * noise + (abs(best) + self.given.temperature) / 2:
                warnings.append(f"The control earns far less than the exact value, {best:.5g}.")
        shown = evenly_weighted(outcome.paths, 200, generator)

        def pictures() -> Figures:
            from driftwork.tasks.systems.plots import control_figures

            passive = roll_out(method.system, None, 30, generator)
            return control_figures(method, shown, passive, self.names)

        return Findings(metrics, warnings, pictures=pictures, files=method.tables(self.names))

    def _exact(self, method: Steering, generator: torch.Generator) -> dict[str, float]:
        if method.conditions:
            known = self.problem.log_probability
            return {} if known is None else {"probability_exact": math.exp(known)}
        if method.noiseless or (exact := riccati(self.given)) is None:
            return {}
        metrics = {"value_exact": float(exact.value(0.0, self.given.start[None].double()))}
        if method.stores_feedback:
            best = roll_out(self.given, exact.feedback, 500, generator)
            states = zip(kick_times(self.given), best.states[:, 1:-1].unbind(1), strict=True)
            ours = torch.stack([method.feedback(t, x) for t, x in states], 1)
            metrics["control_error"] = float((ours - best.controls).norm() / best.controls.norm())
        return metrics


def evenly_weighted(paths: Trajectories, n: int, generator: torch.Generator) -> Trajectories:
    rows = torch.arange(len(paths.reward), device=paths.reward.device)
    if paths.log_weight is not None and paths.log_weight.isfinite().any():
        rows = weights.equalise(rows, paths.log_weight, n, generator)
    rows = rows[:n]
    return Trajectories(paths.times, paths.states[rows], paths.controls[rows], paths.reward[rows])
