"""What a run shows while it works: a bar on a terminal, and plain lines anywhere else."""

import sys
import time
from collections.abc import Mapping
from typing import Self

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeElapsedColumn

from driftwork.core.method import Monitor
from driftwork.runs.trackers import Tracker
from driftwork.training.signals import StopRequest

_SECONDS_BETWEEN_LINES = 5.0
_SHOWN = (
    "loss",
    "log_z",
    "ess",
    "acceptance",
    "training_return",
    "temperature",
    "free_energy",
    "reward",
)


class RunMonitor(Monitor):
    """Shows progress, passes rows on to the trackers, and stops the run when asked to."""

    def __init__(self, trackers: list[Tracker], stop: StopRequest, quiet: bool) -> None:
        self.trackers, self.stop, self.quiet = trackers, stop, quiet
        self.metrics, self.phase = "", ""
        self.started = self.printed = time.monotonic()
        self.bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(20),
            TaskProgressColumn(),
            TimeElapsedColumn(),
            TextColumn("{task.fields[metrics]}"),
            console=Console(stderr=True),
            transient=True,
            refresh_per_second=4,
        )
        self.task = self.bar.add_task("", total=1.0 + 1e-9, metrics="")
        self.live = not quiet and sys.stderr.isatty()

    def __enter__(self) -> Self:
        if self.live:
            self.bar.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self.live:
            self.bar.stop()

    def show(
        self,
        phase: str,
        done: float,
        values: Mapping[str, float] | None = None,
        stoppable: bool = True,
    ) -> None:
        if stoppable:
            self.stop.honour()
        new, self.phase, now = phase != self.phase, phase, time.monotonic()
        if values or new:
            self.metrics = "  ".join(
                f"{k} {v:.5g}" for k, v in (values or {}).items() if k in _SHOWN
            )
        if self.live:
            self.bar.update(self.task, description=phase, completed=done, metrics=self.metrics)
        elif not self.quiet and (new or now - self.printed > _SECONDS_BETWEEN_LINES):
            line = f"{now - self.started:6.1f} s  {phase} {done:.0%}  {self.metrics}"
            print(line.rstrip(), file=sys.stderr, flush=True)
            self.printed = now

    def record(self, step: int, values: Mapping[str, float]) -> None:
        for tracker in self.trackers:
            tracker.record(step, values)

    def flush(self) -> None:
        for tracker in self.trackers:
            tracker.flush()
