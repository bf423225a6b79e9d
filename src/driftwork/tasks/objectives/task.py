"""A function to be minimised, as a run sees it."""

from dataclasses import replace
from typing import Any

import torch

from driftwork.core.random import stream, uniform
from driftwork.core.results import Draws
from driftwork.devices.memory import require_memory
from driftwork.io.records import numbered
from driftwork.methods.minimising.search import Search
from driftwork.tasks.task import Findings, Setup, Task


class ObjectiveTask(Task[Search]):
    caveat = "No search can prove that there is no lower minimum."

    @staticmethod
    def settings_for(given: Any) -> dict[str, Any]:
        return {"objective": "python", "objective.function": given} if callable(given) else {}

    def __init__(self, setup: Setup) -> None:
        own, device = setup.problem().given, setup.device
        self.own = own
        self.given = replace(own, lower=own.lower.to(device), upper=own.upper.to(device))
        self.names, self.facts = numbered(len(own.lower)), {"dim": len(own.lower)}

    def counters(self) -> dict[str, int]:
        return {"target_evaluations": self.given.evaluations}

    def probes(self) -> list[float]:
        return self.own(uniform((8, len(self.names)), self.own.lower, stream(0))).tolist()

    def draw(self, method: Search, n: int, generator: torch.Generator) -> Draws:
        """The best point, `n` times."""
        require_memory(16 * n * len(self.names), f"n={n}")
        return Draws(method.points[:1].cpu().expand(n, -1))

    def evaluate(self, method: Search, n: int, seed: int) -> Findings:
        values, probes = method.values, torch.tensor(self.probes()).nan_to_num(0.0, 0.0, 0.0)
        agreeing = int((values <= values[0] + 1e-7 * probes.std() + 1e-12 * values[0].abs()).sum())
        warnings = [
            "Only one start reached the lowest value, so there may be lower ones. Raise steps."
        ]
        columns = {"value": values.tolist()}
        columns |= zip(self.names, method.points.T.tolist(), strict=True)
        rows = [["", "at the minimum"], *([k, f"{v[0]:.8g}"] for k, v in [*columns.items()][:100])]
        return Findings(
            {"minimum": float(values[0]), "agreeing_starts": agreeing}, warnings * (agreeing < 2),
            {"The lowest point": rows}, files={"minima.csv": columns},
        )  # fmt: skip
