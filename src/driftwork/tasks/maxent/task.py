"""An ensemble for a model of maximum entropy, as a run sees it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from driftwork.core.random import normal, stream
from driftwork.core.results import Draws
from driftwork.devices.memory import require_memory
from driftwork.methods.thermodynamics.maxent import MaxEnt
from driftwork.methods.thermodynamics.pairwise import Pairwise
from driftwork.numerics.weights import equalise
from driftwork.problems.data.snapshots import read_side
from driftwork.problems.data.sources import Source
from driftwork.problems.densities.base import Density
from driftwork.tasks.maxent import ensembles
from driftwork.tasks.sample_files import write_paths
from driftwork.tasks.task import Figures, Findings, Setup, Task

_MAX_MISS, _MOST_ROWS = 2.0, 100


class TiltTask(Task[MaxEnt | Pairwise]):
    caveat = "This is the least change that meets the averages. It cannot add what the base lacks."

    def __init__(self, setup: Setup) -> None:
        self.problem, self.side = setup.problem(), None
        if isinstance(self.problem, Source):
            self.side = read_side(self.problem, "data", numbers_only=setup.method is Pairwise)
            self.given = ensembles.of_samples(self.side, setup.device)
        elif isinstance(self.problem, Density):
            self.problem.reads_sentinel = setup.reads_sentinel
            self.given = ensembles.of_density(self.problem, setup.device, setup.dtype)
        else:
            self.given = ensembles.of_paths(self.problem.system, setup.device, setup.dtype)
        self.names, self.facts = self.given.names, {"dim": len(self.given.names)}

    def notes(self, totals: Mapping[str, float]) -> list[str]:
        if isinstance(self.problem, Density):
            return self.problem.notes + self.problem.errors()
        return self.side.notes if self.side else []

    def fingerprint(self) -> dict[str, Any]:
        reads = isinstance(self.problem, Density) and self.problem.reads_sentinel
        return super().fingerprint() | {"reads_sentinel": reads}

    def probes(self) -> list[float]:
        x = self.given.example
        if isinstance(self.problem, Density):
            points = normal((8, self.problem.dim), x.cpu(), stream(0)).to(x)
            return self.problem(points).tolist()
        if self.side:
            # Random sums, which any change of a value or a weight would move.
            mix = normal((4, len(x)), x.cpu(), stream(0)).numpy() * self.side.weight
            return (mix @ self.side.values).ravel().tolist()
        return self.problem.system.dynamics(x.new_zeros(()).cpu()).probes()

    def draw(self, method: MaxEnt | Pairwise, n: int, generator: torch.Generator) -> Draws:
        require_memory(32 * n * self.given.example[0].numel(), f"n={n}")
        if isinstance(method, Pairwise):
            low, high = method.found.levels
            return Draws(high.where(method.spins(n, generator) > 0, low).cpu())
        return Draws(equalise(method.found.x, method.found.tilt.log_weight, n, generator).cpu())

    def write(self, path: Path, draws: Draws) -> None:
        if draws.x.ndim == 2:
            return super().write(path, draws)
        times = self.problem.system.dynamics(draws.x.new_zeros(())).path_times()
        return write_paths(path, times, draws, self.names)

    def evaluate(self, method: MaxEnt | Pairwise, n: int, seed: int) -> Findings:
        if isinstance(method, Pairwise):
            return self._couplings(method)
        found, tilt = method.found, method.found.tilt
        columns = {
            "before": found.before, "measured": method.goal, "error": method.errors,
            "after": tilt.averages, "multiplier": tilt.multipliers, "multiplier_error": tilt.errors,
        }  # fmt: skip
        table = {"name": method.names, **{key: each.tolist() for key, each in columns.items()}}
        files = {"multipliers.csv": table}
        if self.side:
            weight = np.zeros(len(self.side.kept))
            weight[self.side.kept] = tilt.weights.cpu()
            files["weights.csv"] = {"weight": weight.tolist()}
        rows = [
            [name, *(f"{v:.5g}" for v in rest)] for name, *rest in zip(*table.values(), strict=True)
        ]
        metrics = {"ess": tilt.ess, "constraint_error": tilt.residual, "converged": tilt.converged}
        metrics |= {} if self.given.steerable else {"kl": tilt.kl}

        def pictures() -> Figures:
            from driftwork.tasks.densities.plots import sampler_figures

            values = Draws(method.values(found.x).detach().cpu(), tilt.log_weight.cpu())
            return sampler_figures(values, None, method.names, None)

        tables = {"The constraints": [["", *columns], *rows[:_MOST_ROWS]]}
        return Findings(metrics, found.warnings, tables, pictures, files=files)

    def _couplings(self, method: Pairwise) -> Findings:
        found = method.found
        warning = (
            f"The model misses a moment of the data by {found.miss:.1f} times what chance would."
        )
        columns = {"spin": self.names, "field": found.fields.tolist()}
        for name, row in zip(self.names, found.couplings.tolist(), strict=True):
            columns[f"J_{name}"] = row

        def pictures() -> Figures:
            from driftwork.tasks.plotting import panel_grid

            figure, (panel,) = panel_grid(1, 1, 5)
            most = float(found.couplings.abs().max())
            figure.colorbar(panel.imshow(found.couplings.cpu(), "RdBu_r", vmin=-most, vmax=most))
            panel.set_title("The couplings J")
            panel.locator_params(integer=True)
            return {"couplings": figure}

        return Findings(
            {"moment_miss": found.miss}, [warning] * (found.miss > _MAX_MISS),
            pictures=pictures, files={"couplings.csv": columns},
        )  # fmt: skip
