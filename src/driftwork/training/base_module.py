"""What the Lightning modules of a learner and of an agent share."""

import contextlib
import itertools
from abc import abstractmethod
from collections.abc import Iterable, Iterator, Mapping
from functools import partial
from typing import Any, Generic, TypeVar

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.method import SILENT, Method, Monitor
from driftwork.core.process_group import ALONE, ProcessGroup
from driftwork.core.random import seeded, stream
from driftwork.training.migrations import FORMAT_VERSION, migrate

Trained = TypeVar("Trained", bound=Method)


class MethodModule(LightningModule, Generic[Trained]):
    """What the trainer needs of either kind of module. Neither needs a data loader.

    Attributes:
        noteworthy: Whether this step's curves are to be recorded, even if no row is due.
        managed: Whether a run records its curves, in place of Lightning's loggers.
        watched: Whether there are callbacks, which need epochs and curves. Those cost some time.
        initial: The arguments of the method's `start_from`, which then replaces `prepare`.
    """

    managed = converged = False
    watched = True
    initial: tuple[dict[str, Any], bool] | None = None

    def __init__(self, method: Trained, seed: int = 0, monitor: Monitor = SILENT) -> None:
        super().__init__()
        self.method: Trained = method
        self.seed, self.monitor = seed, monitor
        self.noteworthy = self._prepared = False
        self._fitting = contextlib.ExitStack()

    @property
    def accumulating(self) -> bool:
        """Whether there are batches whose update is still to come."""
        return False

    def train_dataloader(self) -> Iterable[int]:
        return itertools.count()

    def setup(self, stage: str) -> None:
        # Lightning calls no `teardown` after an exception.
        self._fitting.close()
        if self.trainer.world_size > 1 and self.method.team is ALONE:
            self.method.team = ProcessGroup.of_all_ranks()
        if self.trainer.precision == "bf16-mixed":
            from driftwork.nn.precision import mixed

            self._fitting.enter_context(mixed(self.method))
        elif "16" in str(self.trainer.precision):
            raise InputError(f"precision={self.trainer.precision} is too coarse: use bf16-mixed.")

    def teardown(self, stage: str) -> None:
        self._fitting.close()
        self.method.team = ALONE

    def on_fit_start(self) -> None:
        method, team = self.method, self.method.team
        if not self._prepared:
            if not team.rank:
                prepare = (
                    partial(method.start_from, *self.initial) if self.initial else method.prepare
                )
                with seeded(self.device, self.seed, "prepare"):
                    prepare(stream(self.seed, "prepare", device=self.device), self.monitor)
            state = team.from_first(None if team.rank else method.state_dict())
            if team.rank:
                method.load_state_dict(state)
            self._prepared = True

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["format_version"] = FORMAT_VERSION

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        migrate(checkpoint)
        self._prepared = True

    @contextlib.contextmanager
    def stepping(self, *purpose: str | int) -> Iterator[None]:
        """Seed what a user's dropout draws from, and leave autocast to the networks."""
        with (
            seeded(self.device, self.seed, self.global_rank, *purpose),
            torch.autocast(self.device.type, enabled=False),
        ):
            yield

    def average_gradients(self, optimizer: torch.optim.Optimizer, *_: Any) -> None:
        weights = [each for group in optimizer.param_groups for each in group["params"]]
        for each in weights:
            each.grad = torch.zeros_like(each) if each.grad is None else each.grad
        self.method.team.average([each.grad for each in weights])

    def publish(self, values: Mapping[str, Tensor], step: int, logged: bool) -> None:
        """Show these to the callbacks and schedulers and, if `logged`, to the loggers and the bar.

        `self.log` would cost 0.4 ms for each at every step, or leave the callbacks old values.
        """
        trainer = self.trainer
        trainer.callback_metrics.update(values)
        if logged and not self.managed:
            numbers = {name: float(value) for name, value in values.items()}
            trainer.logged_metrics.update(values)
            trainer.progress_bar_metrics.update(
                {name: numbers[name] for name in ("loss", "return") if name in numbers}
            )
            for logger in trainer.loggers:
                logger.log_metrics(numbers | {"epoch": self.current_epoch}, step)
                logger.save()

    def is_log_step(self, step: int) -> bool:
        every = self.trainer.log_every_n_steps  # type: ignore[attr-defined]
        return bool(every) and step % every == 0

    @abstractmethod
    def curves(self) -> dict[str, float]:
        """Scalars of the last step."""

    @abstractmethod
    def require_sound(self) -> None:
        """Raise if the weights as they now are have diverged. Call it before saving them."""

    def best(self) -> dict[str, Any] | None:
        """The content of `best.ckpt`, if the method keeps one."""
        return None
