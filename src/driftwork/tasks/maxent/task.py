"""An ensemble for a model of maximum entropy, as a run sees it."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from driftwork.core.method import Method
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
from driftwork.tasks.sample_files import ARRAYS, write_paths, write_points
from driftwork.tasks.task import Findings, Probed, Setup, require_options

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_MAX_MISS, _MOST_ROWS = 2.0, 100


class TiltTask(Probed):
    caveat = "This is the least change that meets the averages. It cannot add what the base lacks."
    formats: tuple[str, ...] = ARRAYS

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

    def draw(
        self,
        method: Method,
        n: int,
        generator: torch.Generator,
        resample: bool,
        options: Mapping[str, Any],
    ) -> Draws:
        require_options(options, [], "maximum entropy")
        require_memory(32 * n * self.given.example[0].numel(), f"n={n}")
        if isinstance(method, Pairwise):
            low, high = method.found.levels
            return Draws(high.where(method.spins(n, generator) > 0, low).cpu())
        assert isinstance(method, MaxEnt)
        return Draws(equalise(method.found.x, method.found.tilt.log_weight, n, generator).cpu())

    def write(self, path: Path, draws: Draws) -> None:
        if draws.x.ndim == 2:
            return write_points(path, draws.x.numpy(), self.names)
        times = self.problem.system.dynamics(draws.x.new_zeros(())).path_times()
        return write_paths(path, np.array(times), draws, self.names)

    def evaluate(self, method: Method, n: int, seed: int) -> Findings:
        if isinstance(method, Pairwise):
            return self._couplings(method)
        assert isinstance(method, MaxEnt)
        found, tilt = method.found, method.found.tilt
        columns = {
            "before": found.before, "measured": method.goal, "error": method.errors,
            "after": tilt.averages, "multiplier": tilt.multipliers, "multiplier_error": tilt.errors,
        }  # fmt: skip
        table: dict[str, list[Any]] = {"name": method.names} | {
            k: v.tolist() for k, v in columns.items()
        }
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

        def pictures() -> dict[str, "Figure"]:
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
        columns |= {
            f"J_{name}": each
            for name, each in zip(self.names, found.couplings.tolist(), strict=True)
        }

        def pictures() -> dict[str, "Figure"]:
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
