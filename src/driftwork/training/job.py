"""One stretch of fitting, for any kind of method."""

import contextlib
import math
import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from driftwork.core.method import Method, Monitor, Solver
from driftwork.core.random import stream
from driftwork.core.trainer_options import TrainerOptions
from driftwork.training.checkpoints import save_checkpoint
from driftwork.training.signals import StopRequest


@dataclass
class Job:
    """What the trainer needs to know.

    Attributes:
        counters: The problem's running totals, such as evaluations of the target.
        saved: The checkpoint to go on from, if any. It is emptied once it has been used.
        initial: The state dict of the run that is fine-tuned, and whether it had the same problem.
        threads: This rank's share of them, while the others are training too.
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
    counters: Callable[[], dict[str, int]]
    saved: dict[str, Any]
    mixed: bool = False
    compile: bool = False
    graphs: bool = False
    threads: int | None = None
    options: TrainerOptions = field(default_factory=TrainerOptions)
    optimiser: Callable[..., torch.optim.Optimizer] | None = None
    scheduler: Callable[..., torch.optim.lr_scheduler.LRScheduler] | None = None
    callbacks: Sequence[Any] = ()
    logger: Any = None
    initial: tuple[dict[str, Any], bool] | None = None

    def __post_init__(self) -> None:
        self._earlier = self.saved.get("totals", {})
        self._uncounted: Counter[str] = Counter()

    def totals(self) -> dict[str, float]:
        """The cost of fitting so far, over all ranks, which every checkpoint records."""
        own = {key: value - self._uncounted[key] for key, value in self.counters().items()}
        counts = self.method.team.total(torch.tensor([0, *own.values()]))[1:].tolist()
        now = {"train_seconds": time.perf_counter() - self._started}
        now |= dict(zip(own, counts, strict=True))
        return {key: self._earlier.get(key, 0) + value for key, value in now.items()}

    def is_out_of_time(self) -> bool:
        spent = self._earlier.get("train_seconds", 0) + time.perf_counter() - self._started
        return spent >= (self.options.max_time or math.inf)

    @contextlib.contextmanager
    def uncounted(self) -> Iterator[None]:
        """Keep work out of the counters, which then do not depend on how often a run was saved."""
        self._uncounted.subtract(self.counters())
        yield
        self._uncounted.update(self.counters())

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
            self.monitor.flush()
            save_checkpoint(content, self.checkpoint)
