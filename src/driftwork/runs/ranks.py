"""A run on several ranks. Rank 0 alone reads and writes the folder, and tells the others."""

import contextlib
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from typing import Any, Self

import torch
from torch import distributed

from driftwork.config.compose import Config
from driftwork.config.hardware import Place
from driftwork.config.settings import defining
from driftwork.core.errors import InputError, Interrupted, RunError
from driftwork.core.method import SILENT
from driftwork.core.process_group import ProcessGroup
from driftwork.runs import inputs
from driftwork.runs.folder import Folder
from driftwork.runs.jobs import Training
from driftwork.runs.parts import Parts
from driftwork.training.job import Job
from driftwork.training.rendezvous import Rendezvous
from driftwork.training.signals import SIGNALS, StopRequest


class Ranks:
    """An error that leaves its `with` block on one rank is raised on all of them."""

    def __init__(self, place: Place, meeting: str | None = None) -> None:
        """`meeting` is the folder through which rank 0 and the ranks that it started talk."""
        self.place, self.meeting = place, meeting
        self.rendezvous: Rendezvous | None = None
        self._started: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> Self:
        if self.place.launcher:
            self.rendezvous = Rendezvous.launched(
                self.place.launcher, self.place.rank, self.place.size
            )
        elif self.meeting:
            self._meet()
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        if self.rendezvous and error:
            self.rendezvous.end(error)
        if self.rendezvous and self.place.launcher:
            self.rendezvous.leave()
        for process in self._started:
            # They hold nothing that is not saved.
            process.kill()
            process.communicate()
        if self.meeting and not self.place.rank:
            self.rendezvous = None
            shutil.rmtree(self.meeting, ignore_errors=True)

    def lead(self, parts: Parts, job: Job) -> None:
        if self.place.size == 1:
            return job.run()
        fingerprint = parts.task.fingerprint()
        if not self.place.launcher:
            self._start(parts.config, fingerprint)
        assert self.rendezvous
        self.rendezvous.watch = lambda: self._watch(job.stop)
        # While the others start, and outside the time that is counted.
        import driftwork.training.trainer  # noqa: F401

        self.rendezvous.gather()
        with self.rendezvous.team(parts.device) as team:
            team.from_first([_shared(parts.config), fingerprint, job.saved])
            self._fit(job, team)
        return None

    def follow(self, training: Training) -> Folder:
        """Train beside rank 0, and wait until it has written the results."""
        import driftwork.training.trainer  # noqa: F401

        parts = training.parts
        assert self.rendezvous
        with StopRequest() as stop, parts.threads():
            self.rendezvous.watch = stop.honour
            if self.rendezvous.gather():
                with self.rendezvous.team(parts.device) as team:
                    settings, fingerprint, saved = team.from_first(None)
                    own = _shared(parts.config)
                    different = [key for key in settings if settings[key] != own.get(key)]
                    if different or not parts.task.matches(fingerprint):
                        what = different[0] if different else "the problem"
                        raise InputError(f"All ranks must be given the same, but {what} differs.")
                    self._fit(training.job(Folder("."), SILENT, stop, saved), team)
            self.rendezvous.watch = lambda: None
            return Folder(self.rendezvous.folder())

    def finish(self, folder: Folder) -> None:
        if self.rendezvous:
            self.rendezvous.end(str(folder.path))

    def _fit(self, job: Job, team: ProcessGroup) -> None:
        job.method.team = team
        if not self.place.launcher and not job.threads:
            job.threads = max(torch.get_num_threads() // self.place.size, 1)
        job.run()

    def _meet(self) -> None:
        store = distributed.FileStore(f"{self.meeting}/store", -1)
        self.rendezvous = Rendezvous(store, self.place.rank, self.place.size)

    def _start(self, config: Config, fingerprint: dict[str, Any]) -> None:
        """Lightning would run the user's whole program again. These get the settings alone."""
        import cloudpickle

        try:
            orders = cloudpickle.dumps((config, fingerprint))
        except Exception as error:
            raise InputError(
                f"What was given from Python cannot be sent to the other ranks: {error}. Name it "
                "as FILE.py:NAME, or start the program with torchrun."
            ) from error
        self.meeting = tempfile.mkdtemp(prefix="driftwork-")
        self._meet()
        # -P: the working folder may be someone else's run, which must not be imported from.
        command = [sys.executable, "-P", "-m", "driftwork.runs.follower"]
        for _ in range(1, self.place.size):
            self._started.append(subprocess.Popen(command, stdin=subprocess.PIPE))
        for rank, process in enumerate(self._started, 1):
            assert process.stdin
            place = replace(self.place, rank=rank, local=rank)
            with contextlib.suppress(BrokenPipeError):
                cloudpickle.dump((sys.path, self.meeting, vars(place), orders), process.stdin)
                process.stdin.flush()

    def _watch(self, stop: StopRequest) -> None:
        stop.honour()
        for rank, process in enumerate(self._started, 1):
            if (status := process.poll()) is not None:
                if -status in SIGNALS:
                    raise Interrupted(-status)
                raise RunError(f"Rank {rank} has died, with status {status}.")


def _shared(config: Config) -> dict[str, Any]:
    """The settings that ranks must agree on. Their files may lie in different places."""
    files, settings = inputs.inputs_of(config), defining(inputs.storable(config))
    intervals = {key: config[key] for key in ("log_every", "checkpoint_every")}
    return {key: value for key, value in settings.items() if key not in files} | intervals
