"""A potential with knobs, as a run sees it."""

import itertools
from typing import Any

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.random import normal, stream
from driftwork.core.results import Draws
from driftwork.devices.memory import require_memory
from driftwork.io.records import numbered
from driftwork.methods.thermodynamics.switching import Experiment, Switching
from driftwork.numerics.weights import equalise
from driftwork.problems.driven import Driven
from driftwork.tasks.task import Figures, Findings, Setup, Task


class DrivenTask(Task[Switching]):
    caveat = "Work is done on the system, and heat flows into it. Entropies are in units of k."

    def __init__(self, setup: Setup) -> None:
        self.problem = setup.problem()
        if not isinstance(system := self.problem.system, Driven):
            raise InputError("This model needs a potential with knobs, such as system=trap.")
        self.given, self.knobs = system.potential(setup.device), system.knobs
        self.names = numbered(self.given.dim)
        self.facts = {"dim": self.given.dim}

    def probes(self) -> list[float]:
        given = self.given
        u = given.protocol[torch.linspace(0, len(given.protocol) - 1, 8).long()]
        x = normal((8, given.dim), u.cpu(), stream(0)).to(u)
        return [*given.energy(x, u).tolist(), given.duration, given.diffusion, len(given.protocol)]

    def draw(self, method: Switching, n: int, generator: torch.Generator) -> Draws:
        """Where the forward paths ended."""
        require_memory(32 * n * (len(self.names) + 1), f"n={n}")
        end = method.found.forward.end
        return Draws(equalise(end, torch.zeros_like(end[:, 0]), n, generator).cpu())

    def evaluate(self, method: Switching, n: int, seed: int) -> Findings:
        found, unit = method.found, self.given.temperature
        metrics = dict(found.metrics)
        if hasattr(self.problem, "delta_f"):
            metrics["delta_f_exact"] = self.problem.delta_f
        table = self._table(found)
        work = torch.stack([found.forward.work, found.reverse_work], 1) * unit
        files = {
            "protocol.csv": _named(["t", *self.knobs], table),
            "work.csv": _named(["forward", "reverse"], work),
        }
        if "friction" in found.tables:
            pairs = [f"friction_{a}_{b}" for a, b in itertools.product(self.knobs, repeat=2)]
            errors = [f"friction_{name}_{name}_error" for name in self.knobs]
            files["friction.csv"] = _named([*self.knobs, *pairs, *errors], found.tables["friction"])
            curve = found.tables["geodesic"]
            times = torch.linspace(0, self.given.duration, len(curve)).to(curve)
            files["geodesic.csv"] = _named(["t", *self.knobs], torch.column_stack([times, curve]))

        def pictures() -> Figures:
            from driftwork.tasks.driven.plots import crooks_figure, protocol_figure

            first, second = (work / unit).T.cpu().numpy()
            window = metrics | {"delta_f_kt": metrics["delta_f"] / unit}
            return {
                "protocol": protocol_figure(files, self.knobs, found.forward.frames.cpu().numpy()),
                "work": crooks_figure([(first, second)], [window]),
            }

        return Findings(metrics, found.warnings, pictures=pictures, files=files)

    def _table(self, found: Experiment) -> Tensor:
        """The first two rows are both at 0, and the last two at the end, which shows any jump."""
        u, duration = found.protocol, self.given.duration
        middles = self.given.dt * (torch.arange(len(u) - 2).to(u) + 0.5)
        times = torch.cat([u.new_zeros(2), middles, u.new_full((2,), duration)])
        return torch.column_stack([times, torch.cat([u[:2], u[1:-1], u[-2:]])])


def _named(names: list[str], table: Tensor) -> dict[str, list[Any]]:
    return dict(zip(names, table.T.tolist(), strict=True))
