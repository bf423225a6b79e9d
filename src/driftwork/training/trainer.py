"""The one Lightning trainer, with the defaults that would lose work replaced."""

import contextlib
import logging
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import CheckpointIO

from driftwork.core.errors import EnvironmentFault, Interrupted
from driftwork.core.launcher import EAGER
from driftwork.core.method import Agent, Learner
from driftwork.training.agent_module import AgentModule
from driftwork.training.checkpoints import save_checkpoint
from driftwork.training.graphs import Graphs
from driftwork.training.module import LearnerModule, MethodModule
from driftwork.training.strategy import JoinedDDP

if TYPE_CHECKING:
    from driftwork.training.job import Job

# With the step and the save themselves, under a minute.
_SECONDS_BETWEEN_SAVES = 50


def fit(job: "Job") -> None:
    module: MethodModule
    if isinstance(job.method, Agent):
        pauses = [job.log_every, job.checkpoint_every or job.log_every]
        module = AgentModule(job.method, job.seed, job.monitor, pauses)
    else:
        assert isinstance(job.method, Learner)
        module = LearnerModule(job.method, job.seed, job.monitor, job.optimiser)
    # The keeper logs, saves and stops by steps.
    module.managed = True
    if job.compile:
        _compile(job)
    team = job.method.team
    job.method.launcher = Graphs() if job.graphs else EAGER
    with _hushed(), contextlib.ExitStack() as stack:
        stack.callback(delattr, job.method, "launcher")
        stack.callback(module.teardown, "fit")
        stack.callback(torch.set_num_threads, torch.get_num_threads())
        trainer = Trainer(
            accelerator=job.device.type,
            devices=[job.device.index] if job.device.type == "cuda" else 1,
            num_nodes=team.size,
            strategy=JoinedDDP(team, job.device) if team.size > 1 else "auto",
            precision="bf16-mixed" if job.mixed else None,
            max_steps=job.steps or 1,
            max_epochs=-1,
            callbacks=[_Checkpointing(job, module)],
            # A plain environment: under SLURM, Lightning would requeue by itself.
            plugins=[_Files(job.saved), *[LightningEnvironment()] * (team.size == 1)],
            # No folder: under SLURM, Lightning would resume from any hpc_ckpt that it found there.
            default_root_dir=job.checkpoint / "none",
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            inference_mode=False,
        )
        # Lightning's handler of SIGTERM saves nothing and deadlocks the ranks, and its poll for
        # that signal waits for the GPU at every step. It has no option to leave either out.
        vars(trainer._signal_connector)["register_signal_handlers"] = lambda: None
        vars(trainer.fit_loop.epoch_loop)["_broadcast_sigterm_tensor"] = lambda: None
        trainer.fit(module, ckpt_path=job.checkpoint if job.saved else None)


def _compile(job: "Job") -> None:
    from driftwork.nn.precision import networks

    for network in networks(job.method):
        # In place: torch.compile would wrap it, and so rename its weights in the checkpoint.
        network.compile()


class _Checkpointing(Callback):
    """Logs, saves and stops between steps, in that order, so that no row or update is lost."""

    def __init__(self, job: "Job", module: MethodModule) -> None:
        self.job, self.module = job, module
        self.saved = time.monotonic()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.set_num_threads(self.job.threads or torch.get_num_threads())
        if not self.job.saved:
            self._save(trainer)
        self.job.saved.clear()

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        job, step = self.job, trainer.global_step
        last = step == trainer.max_steps or trainer.should_stop
        values = None
        if step % job.log_every == 0 or self.module.noteworthy or last:
            values = self.module.curves()
            job.monitor.record(step, values)
        # Clocks differ and a signal may reach one rank alone, but all must act at the same step.
        late, signal = job.method.team.largest(
            time.monotonic() - self.saved > _SECONDS_BETWEEN_SAVES, job.stop.received or 0
        )
        if last or late or signal or (job.checkpoint_every and step % job.checkpoint_every == 0):
            with job.uncounted():
                self.module.require_sound()
            self._save(trainer)
        if signal:
            raise Interrupted(signal)
        job.monitor.show("training", step / trainer.max_steps, values, stoppable=False)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        # A save needs every rank, and the others are waiting for this one's step.
        if (
            isinstance(exception, EnvironmentFault)
            and trainer.global_step
            and trainer.world_size == 1
        ):
            self.module.require_sound()
            self._save(trainer)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["totals"] = self.job.totals()

    def _save(self, trainer: Trainer) -> None:
        self.job.monitor.flush()
        if trainer.is_global_zero and (best := self.module.best()):
            save_checkpoint(best, self.job.checkpoint.with_name("best.ckpt"))
        trainer.save_checkpoint(self.job.checkpoint, weights_only=False)
        self.saved = time.monotonic()


class _Files(CheckpointIO):
    """Lightning's own writer can leave an empty file, and swallows a PermissionError."""

    def __init__(self, saved: dict[str, Any]) -> None:
        self.saved = saved

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        save_checkpoint(checkpoint, Path(path), keep_previous=True)

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return self.saved

    def remove_checkpoint(self, path: Any) -> None:
        Path(path).unlink()


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    """Silence Lightning's banners and its advice on data loaders, which a learner has none of."""
    loggers = [logging.getLogger(f"lightning.{part}") for part in ("pytorch", "fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module=r"lightning\.")
        try:
            for logger in loggers:
                logger.setLevel(logging.ERROR)
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)
