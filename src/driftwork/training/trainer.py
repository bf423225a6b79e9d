"""The one Lightning trainer, with the defaults that would lose work replaced."""

import contextlib
import logging
import time
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch import Callback, LightningModule, Trainer
from lightning.pytorch.plugins import CheckpointIO

from driftwork.core.errors import EnvironmentFault
from driftwork.core.method import Agent, Learner
from driftwork.training.agent_module import AgentModule
from driftwork.training.checkpoints import load_checkpoint, save_checkpoint
from driftwork.training.module import LearnerModule, MethodModule

if TYPE_CHECKING:
    from driftwork.training.job import Job

_SECONDS_BETWEEN_SAVES = 60


def fit(job: "Job") -> None:
    module: MethodModule
    if isinstance(job.method, Agent):
        pauses = [job.log_every, job.checkpoint_every or job.log_every]
        module = AgentModule(job.method, job.seed, job.monitor, pauses)
    else:
        assert isinstance(job.method, Learner)
        module = LearnerModule(job.method, job.seed, job.monitor)
    with _hushed():
        trainer = Trainer(
            accelerator=job.device.type,
            devices=1,
            max_steps=job.steps or 1,
            max_epochs=-1,
            callbacks=[_Keeper(job, module)],
            # A plain environment: under SLURM, Lightning would requeue and resume by itself.
            plugins=[_Files(), LightningEnvironment()],
            default_root_dir=job.checkpoint.parent,
            logger=False,
            enable_checkpointing=False,
            enable_progress_bar=False,
            enable_model_summary=False,
            inference_mode=False,
        )
        trainer.fit(module, ckpt_path=job.checkpoint if job.checkpoint.exists() else None)


class _Keeper(Callback):
    """Logs, saves and stops between steps, in that order, so that no row or update is lost."""

    def __init__(self, job: "Job", module: MethodModule) -> None:
        self.job, self.module = job, module
        self.saved = time.monotonic()

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        # Lightning has just put in its own SIGTERM handler, which exits with 0 and saves nothing.
        self.job.stop.listen()
        if not trainer.global_step:
            self._save(trainer)

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        job, step = self.job, trainer.global_step
        last = step == trainer.max_steps or trainer.should_stop
        values = None
        if step % job.log_every == 0 or self.module.noteworthy or last:
            values = self.module.curves()
            job.monitor.record(step, values)
        stopping = job.stop.received is not None
        due = time.monotonic() - self.saved > _SECONDS_BETWEEN_SAVES or (
            job.checkpoint_every and step % job.checkpoint_every == 0
        )
        if last or stopping or due:
            with job.uncounted():
                self.module.require_sound()
            self._save(trainer)
        if stopping:
            job.stop.honour()
        job.monitor.show("training", step / trainer.max_steps, values, stoppable=False)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        if isinstance(exception, EnvironmentFault) and trainer.global_step:
            self.module.require_sound()
            self._save(trainer)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint["totals"] = self.job.totals()

    def _save(self, trainer: Trainer) -> None:
        trainer.save_checkpoint(self.job.checkpoint, weights_only=False)
        if best := self.module.best():
            save_checkpoint(best, self.job.checkpoint.with_name("best.ckpt"))
        self.saved = time.monotonic()


class _Files(CheckpointIO):
    """Lightning's own writer can leave an empty file, and swallows a PermissionError."""

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: Any, storage_options: Any = None
    ) -> None:
        save_checkpoint(checkpoint, Path(path))

    def load_checkpoint(self, path: Any, *_: Any, **__: Any) -> dict[str, Any]:
        return load_checkpoint(Path(path))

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
