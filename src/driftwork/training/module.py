"""The Lightning module for a learner with one loss, and what it shares with an agent's."""

import itertools
from abc import abstractmethod
from collections.abc import Iterator
from typing import Any, Generic, TypeVar

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from driftwork.core.errors import RunError
from driftwork.core.method import SILENT, Learner, Method, Monitor
from driftwork.core.random import stream

_WARMUP, _DECAY = 20, 1000
_BLOWN_UP, _PATIENCE = 1e5, 10

Trained = TypeVar("Trained", bound=Method)


class MethodModule(LightningModule, Generic[Trained]):
    """What the trainer needs of either kind of module. Neither needs a data loader.

    Attributes:
        noteworthy: Whether this step's curves are to be recorded, even if no row is due.
    """

    def __init__(self, method: Trained, seed: int = 0, monitor: Monitor = SILENT) -> None:
        super().__init__()
        self.method: Trained = method
        self.seed, self.monitor = seed, monitor
        self.noteworthy = self._prepared = False

    def train_dataloader(self) -> Iterator[int]:
        return itertools.count()

    def on_fit_start(self) -> None:
        if not self._prepared:
            self.method.prepare(stream(self.seed, "prepare", device=self.device), self.monitor)
            self._prepared = True

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self._prepared = True

    @abstractmethod
    def curves(self) -> dict[str, float]:
        """Scalars of the last step. `self.log` would cost 0.4 ms for each, at every step."""

    @abstractmethod
    def require_sound(self) -> None:
        """Raise if the weights as they now are have diverged. Call it before saving them."""

    def best(self) -> dict[str, Any] | None:
        """The content of `best.ckpt`, if the method keeps one."""
        return None


class LearnerModule(MethodModule[Learner]):
    """Trains a `Learner` under any `Trainer` that has `max_steps`.

    Noise and learning rate depend on the seed and the step alone, so resuming is exact.

    Attributes:
        latest: The loss and curves of the last step.
    """

    def __init__(self, method: Learner, seed: int = 0, monitor: Monitor = SILENT) -> None:
        super().__init__(method, seed, monitor)
        self.latest: dict[str, Tensor] = {}
        self._wild_steps = 0
        self._first_loss: float | None = None

    def configure_optimizers(self) -> torch.optim.Optimizer:
        trained = [each for each in self.method.parameters() if each.requires_grad]
        return torch.optim.Adam(trained, self.method.lr, betas=(0.9, 0.99), fused=True)

    def training_step(self, batch: int, batch_idx: int) -> Tensor:
        generator = stream(
            self.seed, "step", self.global_rank, self.global_step, device=self.device
        )
        loss, curves = self.method.loss(generator)
        self.latest = {"loss": loss.detach(), **curves}
        self.noteworthy = not self.global_step
        return loss

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        (group,) = optimizer.param_groups
        step = self.global_step + 1
        group["lr"] = self.method.lr * min(step / _WARMUP, 1) / (1 + step / _DECAY) ** 0.5
        self.latest["gradient_norm"] = torch.nn.utils.clip_grad_norm_(
            group["params"], 1.0, foreach=True
        )
        self._stop_if_diverging(step)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        step = self.global_step + 1
        super().optimizer_step(*args, **kwargs)
        self.method.after_step(step)
        self.trainer.should_stop |= self.method.converged

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["first_loss"] = self._first_loss

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._first_loss = checkpoint["first_loss"]

    def curves(self) -> dict[str, float]:
        return {name: float(value) for name, value in self.latest.items()}

    def require_sound(self) -> None:
        with torch.no_grad():
            for attempt in range(3):
                generator = stream(
                    self.seed, "check", self.global_step, attempt, device=self.device
                )
                if not self._is_wild(loss := float(self.method.loss(generator)[0])):
                    return
        raise self._diverged(self.global_step, loss)

    def _stop_if_diverging(self, step: int) -> None:
        loss = float(self.latest["loss"])
        if self._first_loss is None:
            self._first_loss = loss
        # One wild batch is survived, thanks to clipping.
        self._wild_steps = self._wild_steps + 1 if self._is_wild(loss) else 0
        if self._wild_steps >= _PATIENCE or not (loss + self.latest["gradient_norm"]).isfinite():
            raise self._diverged(step, loss)

    def _is_wild(self, loss: float) -> bool:
        return not abs(loss) < _BLOWN_UP * (1 + abs(self._first_loss or 0))

    def _diverged(self, step: int, loss: float) -> RunError:
        return RunError(
            f"Training diverged at step {step}: the loss went from {self._first_loss:.3g} to "
            f"{loss:.3g}. Try a lower model.lr."
        )
