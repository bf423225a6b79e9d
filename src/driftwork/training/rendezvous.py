"""Bringing a run's ranks together, and letting all of them end the way that the first one did.

Ranks wait on a store rather than in a collective, so that a signal or another rank's failure
reaches them while they wait.
"""

import contextlib
import datetime
import functools
import itertools
import json
import os
import socket
import sys
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

import torch
from torch import distributed

from driftwork.core.errors import InputError, Interrupted, RunError
from driftwork.core.process_group import ProcessGroup

_ARRIVAL = datetime.timedelta(minutes=30)
_runs = itertools.count()


class Rendezvous:
    """`watch` is called during every wait, and may raise to end it."""

    def __init__(self, store: distributed.Store, rank: int, size: int) -> None:
        self.store, self.rank, self.size = store, rank, size
        self.watch: Callable[[], None] = lambda: None

    @staticmethod
    def launched(launcher: str, rank: int, size: int) -> "Rendezvous":
        """Under torchrun or srun. The store outlives a run, so each run has its own keys."""
        attempt = os.environ.get("TORCHELASTIC_RESTART_COUNT")
        prefix = f"driftwork/{attempt}/{next(_runs)}"
        return Rendezvous(distributed.PrefixStore(prefix, _store(launcher, rank, size)), rank, size)

    def gather(self) -> bool:
        """Wait for all ranks. False if the run has ended well without them, with nothing to fit."""
        self.store.add("arrived", 1)
        try:
            self._wait(lambda: self.store.add("arrived", 0) == self.size or self._ended())
        finally:
            # A rank that has died may have said why.
            self._raise_ending()
        return not self._ended()

    @contextlib.contextmanager
    def team(self, device: torch.device) -> Iterator[ProcessGroup]:
        """Once all have gathered. If one rank fails within, the others raise its error."""
        if distributed.is_initialized():
            raise InputError(
                "This program has its own process group. Train on several devices before it "
                "makes one, or put driftwork's Lightning module in your own Trainer."
            )
        if device.type == "cuda":
            torch.cuda.set_device(device)
        hook = sys.excepthook
        try:
            distributed.init_process_group(
                "nccl" if device.type == "cuda" else "gloo",
                store=distributed.PrefixStore("group", self.store),
                rank=self.rank,
                world_size=self.size,
                timeout=_ARRIVAL,
            )
            yield ProcessGroup.of_all_ranks()
        except BaseException as error:
            if device.type == "cuda" and distributed.group.WORLD:
                # Closing it in good order would wait for a rank that may never come.
                distributed.group.WORLD.abort()
            # gloo reports a rank that has gone as a plain RuntimeError, with its own file's name.
            if isinstance(error, distributed.DistError) or "/gloo/" in str(error):
                self._raise_ending()
                self.watch()
                raise RunError("Another rank of this run has died.") from error
            # Before the group closes, which is what sends the others to look for the cause.
            self.end(error)
            raise
        finally:
            sys.excepthook = hook
            if distributed.is_initialized():
                distributed.destroy_process_group()

    def end(self, ending: str | BaseException) -> None:
        """Tell the others of the run's folder, or of an error. Only the first ending counts."""
        content: dict[str, Any] = {"folder": ending}
        if isinstance(ending, Interrupted | KeyboardInterrupt):
            content = {"signal": getattr(ending, "signal", 2)}
        elif isinstance(ending, BaseException):
            text = f"{ending} (rank {self.rank})"
            content = {"input": text} if isinstance(ending, InputError) else {"failure": text}
        with contextlib.suppress(distributed.DistError):
            self.store.compare_set("ending", "", json.dumps(content))

    def folder(self) -> str:
        """Wait for the run to end, and raise its error if it has one."""
        self._wait(self._ended)
        self._raise_ending()
        return json.loads(self.store.get("ending"))["folder"]

    def leave(self) -> None:
        """Rank 0 is given time to write, because a launcher kills the rest once one rank exits.
        It may host the store, so it then gives the others time to read."""
        if self.rank:
            self._wait_briefly(lambda: self.store.add("left", 0) > 0, 10)
        with contextlib.suppress(distributed.DistError):
            self.store.add("left", 1)
        if not self.rank:
            self._wait_briefly(lambda: self.store.add("left", 0) == self.size, 2)

    def _wait_briefly(self, done: Callable[[], bool], seconds: float) -> None:
        deadline, self.watch = time.monotonic() + seconds, lambda: None
        with contextlib.suppress(RunError):
            self._wait(lambda: done() or time.monotonic() > deadline)

    def _wait(self, done: Callable[[], bool]) -> None:
        try:
            while not done():
                self.watch()
                time.sleep(0.05)
        except distributed.DistError as error:
            raise RunError("The first rank of this run has died.") from error

    def _ended(self) -> bool:
        return self.store.check(["ending"])

    def _raise_ending(self) -> None:
        with contextlib.suppress(distributed.DistError):
            match json.loads(self.store.get("ending")) if self._ended() else {}:
                case {"signal": number}:
                    raise Interrupted(number)
                case {"input": text}:
                    raise InputError(text)
                case {"failure": text}:
                    raise RunError(text)


@functools.cache
def _store(launcher: str, rank: int, size: int) -> distributed.Store:
    if launcher == "srun":
        _name_the_first_node()
    met: Future[distributed.Store] = Future()

    def meet() -> None:
        try:
            met.set_result(next(distributed.rendezvous("env://", rank, size, timeout=_ARRIVAL))[0])
        except Exception as error:
            cause = str(error).partition("\n")[0]
            met.set_exception(RunError(f"The ranks could not meet: {cause}"))

    # In a thread, because torch goes on waiting through any signal.
    threading.Thread(target=meet, daemon=True).start()
    while not met.done():
        time.sleep(0.05)
    return met.result()


def _name_the_first_node() -> None:
    from lightning.fabric.plugins.environments import SLURMEnvironment

    slurm = SLURMEnvironment(auto_requeue=False)
    os.environ.update(MASTER_ADDR=slurm.main_address, MASTER_PORT=str(slurm.main_port))
    try:
        socket.getaddrinfo(slurm.main_address, None)
    except OSError as error:
        raise InputError(
            f"The first node, {slurm.main_address}, is not known by that name on the network. Set "
            "MASTER_ADDR to its address."
        ) from error
