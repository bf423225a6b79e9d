"""The callback that every run has, and the shipped choices of `callbacks=`."""

import time
from typing import TYPE_CHECKING, Any, Literal

import torch
from lightning.pytorch import Callback, LightningModule, Trainer, callbacks

from driftwork.core.errors import EnvironmentFault, Interrupted
from driftwork.core.options import Count, NonNegative
from driftwork.training.base_module import MethodModule
from driftwork.training.checkpoints import save_checkpoint

if TYPE_CHECKING:
    from driftwork.training.job import Job

# With the step and the save themselves, under a minute.
_SECONDS_BETWEEN_SAVES = 50


def early_stopping(
    *, monitor: str, mode: Literal["min", "max"], patience: Count, min_delta: NonNegative
) -> Callback:
    return callbacks.EarlyStopping(monitor, min_delta, patience, mode=mode)


def model_checkpoint(*, every_n_train_steps: Count) -> Callback:
    return callbacks.ModelCheckpoint(every_n_train_steps=every_n_train_steps, save_top_k=-1)


class Checkpointing(Callback):
    """Logs, saves and stops between steps, in that order, so that no row or update is lost."""

    def __init__(self, job: "Job", module: MethodModule) -> None:
        self.job, self.module = job, module
        self.saved = time.monotonic()
        self.stopped: str | None = None
        self.ended = False

    def on_train_start(self, trainer: Trainer, pl_module: LightningModule) -> None:
        torch.set_num_threads(self.job.threads or torch.get_num_threads())
        if not self.job.saved:
            self._save(trainer)
        self.job.saved.clear()

    def on_train_batch_end(self, trainer: Trainer, *_: Any, **__: Any) -> None:
        if self.module.accumulating:
            return
        job, step = self.job, trainer.global_step
        planned = step == trainer.max_steps or self.module.converged
        due = step % job.log_every == 0 or self.module.noteworthy or planned
        values = self._record(step) if due else None
        # Clocks differ and a signal may reach one rank alone, but all must act at the same step.
        late, signal, over = job.method.team.largest(
            time.monotonic() - self.saved > _SECONDS_BETWEEN_SAVES,
            job.stop.received or 0,
            job.is_out_of_time(),
        )
        if not planned and (over or trainer.should_stop):
            self.stopped, trainer.should_stop = "trainer.max_time" if over else "a callback", True
            values = values if due else self._record(step)
        self.ended = last = planned or trainer.should_stop
        if last or late or signal or (job.checkpoint_every and step % job.checkpoint_every == 0):
            self._save_if_sound(trainer)
        if signal:
            raise Interrupted(signal)
        job.monitor.show("training", step / trainer.max_steps, values, stoppable=False)

    def on_train_end(self, trainer: Trainer, pl_module: LightningModule) -> None:
        if not self.ended:
            self.stopped = "a callback"
            self._save_if_sound(trainer)

    def on_exception(
        self, trainer: Trainer, pl_module: LightningModule, exception: BaseException
    ) -> None:
        # A save needs every rank, and the others are waiting for this one's step.
        if (
            isinstance(exception, EnvironmentFault)
            and trainer.global_step
            and trainer.world_size == 1
        ):
            self._save_if_sound(trainer)

    def on_save_checkpoint(
        self, trainer: Trainer, pl_module: LightningModule, checkpoint: dict[str, Any]
    ) -> None:
        checkpoint |= {"totals": self.job.totals(), "stopped_by": self.stopped}

    def _record(self, step: int) -> dict[str, float]:
        self.job.monitor.record(step, values := self.module.curves())
        return values

    def _save_if_sound(self, trainer: Trainer) -> None:
        with self.job.uncounted():
            self.module.require_sound()
        self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        self.job.monitor.flush()
        if trainer.is_global_zero and (best := self.module.best()):
            save_checkpoint(best, self.job.checkpoint.with_name("best.ckpt"))
        trainer.save_checkpoint(self.job.checkpoint, weights_only=False)
        self.saved = time.monotonic()
