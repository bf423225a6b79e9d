"""Running the jobs of a sweep, each in a process of its own."""

import contextlib
import io
import multiprocessing
import os
import signal
import sys
import threading
import time
from multiprocessing.connection import wait
from typing import Any, TextIO

import numpy as np
import torch

from driftwork.cli.exits import exit_status
from driftwork.config.build import class_of
from driftwork.config.compose import Config
from driftwork.config.settings import read_settings
from driftwork.config.sweeps import SweepJob, Train
from driftwork.core.errors import Interrupted
from driftwork.core.method import Solver
from driftwork.training.signals import StopRequest


def run_all(
    train: Train, jobs: list[SweepJob], parallel: int, configs: list[Config]
) -> dict[str, int]:
    """The exit status of each. On a signal, the running jobs save and stop, and no more start."""
    parallel, gpus = min(parallel, len(jobs)), torch.cuda.device_count()
    # A copy of this process has its imports, which take longer than a small job. Nothing has been
    # computed yet, so there are no threads to lose; but CUDA does not survive being copied.
    # A user's model has been imported, though, and may have started some.
    copies = (
        sys.platform == "linux" and not gpus and all("class" not in c["model"] for c in configs)
    )
    if copies:
        _import_ahead(configs)
    context: Any = multiprocessing.get_context("fork" if copies else "spawn")
    threads = max(torch.get_num_threads() // parallel, 1)
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(gpus)))).split(",")
    single = not any(read_settings(each)[1].several for each in configs)

    waiting, statuses = jobs[::-1], {}
    running: dict[int, Any] = {}
    with StopRequest() as stop:
        told = False
        while running or (waiting and not stop.received):
            free = [slot for slot in range(parallel) if slot not in running]
            if free and waiting and not stop.received:
                job, slot = waiting.pop(), free[0]
                print(f"\nJob {len(jobs) - len(waiting)} of {len(jobs)}: {job.name}", flush=True)
                share = (
                    (threads, visible[slot % gpus] if gpus and single else None)
                    if parallel > 1
                    else None
                )
                running[slot] = context.Process(None, _run, job.name, (train, job, share, stop))
                running[slot].start()
                continue
            if stop.received and not told:
                told = True
                # Ctrl-C has reached them already, and a second one would keep them from saving.
                for process in running.values():
                    process.terminate()
            wait([process.sentinel for process in running.values()], timeout=0.2)
            for slot, process in [*running.items()]:
                if process.exitcode is not None:
                    statuses[process.name] = running.pop(slot).exitcode
    if stop.received:
        stopped = Interrupted(stop.received)
        stopped.add_note("The same command, with out= naming the sweep's folder, goes on with it.")
        raise stopped
    return statuses


def _import_ahead(configs: list[Config]) -> None:
    import driftwork.runs.launch
    import driftwork.tasks.plotting

    if not all(issubclass(class_of(each, "model"), Solver) for each in configs):
        import driftwork.training.trainer  # noqa: F401


def _run(
    train: Train, job: SweepJob, share: tuple[int, str | None] | None, stop: StopRequest
) -> None:
    """`share` is the threads and the GPU of a job that runs beside others."""

    def job_unless_stopped() -> None:
        # Until now a signal has gone to this process's copy of the sweep's handler.
        stop.honour()
        threading.Thread(target=_stop_with_the_sweep, daemon=True).start()
        train(job.arguments)

    # Or every copy would draw the same numbers, in a user's code that sets no seed.
    np.random.seed()
    with contextlib.ExitStack() as stack:
        if share:
            if share[1] is not None:
                os.environ["CUDA_VISIBLE_DEVICES"] = share[1]
            torch.set_num_threads(share[0])
            stack.enter_context(contextlib.redirect_stdout(_Named(sys.stdout, job.name)))
            stack.enter_context(contextlib.redirect_stderr(_Named(sys.stderr, job.name)))
        status = exit_status(job_unless_stopped, job.arguments)
    sys.exit(status)


def _stop_with_the_sweep() -> None:
    """Left alone, a job would keep its folder locked against the sweep's next start."""
    sweep = os.getppid()
    while os.getppid() == sweep:
        time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGTERM)


class _Named(io.TextIOBase):
    """Writes whole lines, each after the name of its job."""

    def __init__(self, stream: TextIO, name: str) -> None:
        self.stream, self.label, self.rest = stream, name, ""

    def write(self, text: str) -> int:
        *lines, self.rest = (self.rest + text).split("\n")
        self.stream.write("".join(f"[{self.label}] {line}\n" for line in lines if line))
        self.stream.flush()
        return len(text)
