"""One stretch of fitting, for any kind of method."""

import contextlib
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import torch

from driftwork.core.method import Method, Monitor, Solver
from driftwork.core.random import stream
from driftwork.training.checkpoints import save_checkpoint
from driftwork.training.signals import StopRequest


@dataclass
class Job:
    """What the trainer needs to know.

    Attributes:
        counters: The problem's running totals, such as evaluations of the target.
        earlier: The totals and seconds of the stretches before this one.
    """

    method: Method
    device: torch.device
    seed: int
    steps: int | None
    checkpoint: Path
    checkpoint_every: int | None
    log_every: int
    monitor: Monitor
    stop: StopRequest
    counters: Callable[[], dict[str, float]]
    earlier: dict[str, float]
    _started: float = 0.0

    def totals(self) -> dict[str, float]:
        """The cost of fitting so far, which every checkpoint records."""
        now = {"train_seconds": time.perf_counter() - self._started, **self.counters()}
        return {key: self.earlier.get(key, 0) + value for key, value in now.items()}

    @contextlib.contextmanager
    def uncounted(self) -> Iterator[None]:
        """Keep work out of the counters, which then do not depend on how often a run was saved."""
        before = self.counters()
        yield
        for key, value in self.counters().items():
            self.earlier[key] = self.earlier.get(key, 0) - (value - before[key])

    def run(self) -> None:
        """Fit the method, going on from the checkpoint if there is one, and save it."""
        if not isinstance(self.method, Solver):
            # Lightning takes seconds to import, and solvers do without it.
            from driftwork.training.trainer import fit

            self._started = time.perf_counter()
            fit(self)
        else:
            self._started = time.perf_counter()
            self.method.prepare(stream(self.seed, "prepare", device=self.device), self.monitor)
            content = {
                "state_dict": self.method.state_dict(prefix="method."),
                "global_step": self.method.steps_taken,
                "totals": self.totals(),
            }
            save_checkpoint(content, self.checkpoint)
