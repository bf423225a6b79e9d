"""Two sets of points, as a run sees them."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from driftwork.config.checks import convert
from driftwork.core.errors import InputError
from driftwork.core.options import Probability
from driftwork.core.results import Draws
from driftwork.core.snapshots import Mover, Snapshots
from driftwork.devices.memory import require_memory
from driftwork.io.records import Records, numbered
from driftwork.numerics.weights import equalise
from driftwork.problems.data import snapshots
from driftwork.problems.data.sources import file_settings
from driftwork.tasks.reading import later_reading
from driftwork.tasks.task import Findings, Setup, Task
from driftwork.tasks.transport.evaluation import evaluate

_AT_ONCE = 2**16


class TransportTask(Task[Mover]):
    """Methods see each column divided by its `scale`, which is one unless the user standardises."""

    caveat = "The way between two snapshots is the cheapest one, which may not be the true one."

    @staticmethod
    def settings_for(given: Any) -> dict[str, Any]:
        return file_settings("source", given)

    def __init__(self, setup: Setup) -> None:
        start, end = setup.problem()
        self.whole, self.reading, self._notes = setup.whole, start.reading(False), []
        like = torch.zeros((), dtype=setup.dtype or torch.float64, device=setup.device)
        if self.whole:
            first, second = sides = snapshots.read_sides(start, end)
            self._notes, own = first.notes + second.notes, first.names or second.names
            dim = first.values.shape[1]
            variance = (first.variance + second.variance) / 2
            scale = np.where(variance > 0, variance**0.5, 1.0)
            if not getattr(start, "standardise", False):
                self._notes += _uneven(scale[variance > 0])
                scale = np.ones(dim)
            self.layout = {
                "digest": snapshots.digest_of(*sides),
                "names": own or numbered(dim),
                "named": bool(own),
                "scale": scale.tolist(),
            }
            x, y = (torch.from_numpy(each.values / scale).to(like) for each in sides)
            a, b = (torch.from_numpy(each.weight).to(setup.device) for each in sides)
        else:
            self.layout = dict(setup.stored or {})
            if not {"names", "named", "scale"} <= self.layout.keys():
                raise InputError("The run's fingerprint.json is damaged.")
            x = y = like.new_zeros(0, len(self.layout["names"]))
            a = b = x[:, 0].double()
        self.given, self.names = Snapshots(x, y, a, b), list(self.layout["names"])
        self.scale = torch.tensor(self.layout["scale"], dtype=torch.float64)
        self.facts = {"dim": x.shape[1], "source_rows": len(x), "data_rows": len(y)}

    def notes(self, totals: Mapping[str, float]) -> list[str]:
        return self._notes

    def fingerprint(self) -> dict[str, Any]:
        return self.layout

    def matches(self, fingerprint: Mapping[str, Any]) -> bool:
        return self.layout["digest"] == fingerprint.get("digest")

    def draw(
        self, method: Mover, n: int, generator: torch.Generator, *, time: Probability | None = None
    ) -> Draws:
        """The source's own points, moved."""
        require_memory(32 * n * (len(self.names) + 1), f"n={n}")
        x, log_weight = method.snapshots.x, method.snapshots.a.log()
        rows = equalise(torch.arange(len(x), device=x.device), log_weight, n, generator)
        if not method.plans:
            return Draws(self._moved(method, x[rows], time, False, generator))
        # A plan's map adds no noise, so copies of a point go the same way.
        distinct, copies = rows.unique(return_inverse=True)
        return Draws(self._moved(method, x[distinct], time, False, generator)[copies.cpu()])

    def transport(
        self,
        method: Mover,
        data: Any,
        time: Any,
        backward: bool,
        generator: torch.Generator,
        options: Mapping[str, Any],
    ) -> tuple[Tensor, Records]:
        """A row with a missing value stays in its place, as NaN."""
        how = later_reading(replace(self.reading, key=None), options)
        rows, records = snapshots.read_points(data, self.names, self.layout["named"], how)
        whole = ~np.isnan(rows).any(1)
        if not whole.any():
            raise InputError(f"Every row of {records.source} has a missing value.")
        if not whole.all():
            where = records.where(np.flatnonzero(~whole))
            records.notes.append(f"Rows with a missing value ({where}) get nan.")
        for note in records.notes:
            warnings.warn(note, stacklevel=2)
        x = (torch.from_numpy(rows[whole]) / self.scale).to(self.given.x)
        moved = torch.full(rows.shape, torch.nan, dtype=self.scale.dtype)
        moved[torch.from_numpy(whole)] = self._moved(method, x, time, backward, generator)
        return moved, records

    def evaluate(self, method: Mover, n: int, seed: int) -> Findings:
        return evaluate(method, self.scale, self.names, n, seed)

    def _moved(
        self, method: Mover, x: Tensor, time: Any, backward: bool, generator: torch.Generator
    ) -> Tensor:
        time = convert(float(not backward) if time is None else time, Probability, "time")
        parts = [method.move(part, time, backward, generator).cpu() for part in x.split(_AT_ONCE)]
        return torch.cat(parts) * self.scale


def _uneven(spreads: np.ndarray) -> list[str]:
    if not len(spreads) or spreads.max() < 20 * spreads.min():
        return []
    return [
        f"The columns' spreads differ by a factor of {spreads.max() / spreads.min():,.0f}, so the "
        "widest decide the cost, and the narrowest hardly count. "
        "source.standardise=true evens them out."
    ]
