"""A free energy, as a run sees it."""

from dataclasses import replace

import torch

from driftwork.core.options import NonNegative
from driftwork.core.random import normal, stream
from driftwork.core.results import Draws
from driftwork.devices.memory import require_memory
from driftwork.io.records import numbered
from driftwork.methods.gradient_flows.base import FlowSolver
from driftwork.problems.functionals import Functional
from driftwork.tasks.task import Figures, Findings, Setup, Task


class FlowTask(Task[FlowSolver]):
    caveat = "This is the density at the end of the flow, which need not be at rest."

    def __init__(self, setup: Setup) -> None:
        self.problem: Functional = setup.problem()
        given, device = self.problem.given, setup.device
        self.given = replace(given, mean=given.mean.to(device), std=given.std.to(device))
        self.names, self.facts = numbered(given.dim), {"dim": given.dim}

    def probes(self) -> list[float]:
        given = self.problem.given
        x = given.mean + given.std * normal((8, given.dim), given.mean, stream(0, "fingerprint"))
        mobility = given.mobility(x[:, 0].sigmoid()).tolist() if given.mobility else []
        return [*(float(given.energy(part, 2)) for part in x.chunk(2)), *mobility]

    def draw(
        self,
        method: FlowSolver,
        n: int,
        generator: torch.Generator,
        *,
        time: NonNegative | None = None,
    ) -> Draws:
        require_memory(32 * n * (len(self.names) + 1), f"n={n}")
        return Draws(method.found.draw(n, time, generator).cpu())

    def evaluate(self, method: FlowSolver, n: int, seed: int) -> Findings:
        trajectory, warnings = method.found, list(method.found.warnings)
        metrics = dict(trajectory.metrics)
        mean, std = (each.cpu() for each in trajectory.moments())
        if known := [*filter(None, map(self.problem.exact, trajectory.times))]:
            means, stds = map(torch.stack, zip(*known, strict=True))
            metrics["moment_error"] = float(torch.cat([mean - means, std - stds]).abs().max())
            if metrics["moment_error"] > 0.2 * stds.max():
                warnings.append("A mean or a spread is far from the exact one.")
        columns = {"t": trajectory.times}
        for name, *values in zip(self.names, mean.T.tolist(), std.T.tolist(), strict=True):
            columns |= dict(zip([f"{name}_mean", f"{name}_std"], values, strict=True))

        def pictures() -> Figures:
            from driftwork.tasks.plotting import bulk
            from driftwork.tasks.transport.plots import snapshot_figure

            generator = stream(seed, "plot", device=trajectory.frames.device)
            last, shares = len(trajectory.times) - 1, (0, 0.05, 0.15, 0.3, 0.6, 1)
            times = [trajectory.times[round(share * last)] for share in shares]
            frames = {t: trajectory.draw(20_000, t, generator).cpu()[:, :2] for t in times}
            limits = [bulk(column) for column in torch.cat([*frames.values()]).T]
            return {"snapshots": snapshot_figure(frames, limits, self.names)}

        return Findings(metrics, warnings, pictures=pictures, files={"moments.csv": columns})
