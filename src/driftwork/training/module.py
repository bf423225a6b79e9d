"""The Lightning module for a learner with one loss, and what it shares with an agent's."""

import contextlib
import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, Generic, TypeVar

import torch
from lightning.pytorch import LightningModule
from torch import Tensor

from driftwork.core.errors import InputError, RunError
from driftwork.core.graphs import EAGER
from driftwork.core.method import SILENT, Learner, Method, Monitor
from driftwork.core.random import seeded, stream
from driftwork.core.team import ALONE, Team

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
        self._fitting = contextlib.ExitStack()

    def train_dataloader(self) -> Iterator[int]:
        return itertools.count()

    def setup(self, stage: str) -> None:
        if self.trainer.world_size > 1 and self.method.team is ALONE:
            self.method.team = Team.of_all_ranks()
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
                with seeded(self.device, self.seed, "prepare"):
                    method.prepare(stream(self.seed, "prepare", device=self.device), self.monitor)
            state = team.from_first(None if team.rank else method.state_dict())
            if team.rank:
                method.load_state_dict(state)
            self._prepared = True

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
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

    Noise and learning rate depend on the seed, the rank and the step alone, so resuming is exact.
    `optimiser` makes one from the weights, in place of the method's own.

    Attributes:
        latest: The loss and curves of the last step.
    """

    def __init__(
        self,
        method: Learner,
        seed: int = 0,
        monitor: Monitor = SILENT,
        optimiser: Callable[..., torch.optim.Optimizer] | None = None,
    ) -> None:
        super().__init__(method, seed, monitor)
        self._make_optimiser = optimiser
        self.latest: dict[str, Tensor] = {}
        self._unread: list[Tensor] = []
        self._wild_steps = 0
        self._first_loss: float | None = None

    def configure_optimizers(self) -> torch.optim.Optimizer:
        own = self.method.optimiser()
        return self._make_optimiser(own.param_groups[0]["params"]) if self._make_optimiser else own

    def training_step(self, batch: int, batch_idx: int) -> Tensor:
        purpose = ("step", self.global_rank, self.global_step)
        if self.method.launcher is EAGER:
            loss, curves = self._loss(*purpose)
        else:
            with self.stepping(*purpose):
                generator = stream(self.seed, *purpose, device=self.device)
                loss, curves, self._gradients = self.method.launcher.run(self._both_ways, generator)
        self.latest = {"loss": loss.detach(), **curves}
        self.noteworthy = not self.global_step
        return loss

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if self.method.launcher is EAGER:
            super().backward(loss, *args, **kwargs)
        else:
            for each, gradient in zip(self._trained(), self._gradients, strict=True):
                each.grad = gradient

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # Under a user's own Trainer, torch's wrapper has done it.
        if self.method.team.size > 1 and self.trainer.model is self:
            self.average_gradients(optimizer)
        (group,) = optimizer.param_groups
        step = self.global_step + 1
        group["lr"] = optimizer.defaults["lr"] * min(step / _WARMUP, 1) / (1 + step / _DECAY) ** 0.5
        norm = torch.nn.utils.clip_grad_norm_(group["params"], 1.0, foreach=True)
        self.latest["gradient_norm"] = norm
        self._unread.append(torch.where(norm.isfinite(), self.latest["loss"], torch.nan))
        # Reading a loss waits for the device, so several are read together.
        if len(self._unread) == _PATIENCE:
            self._stop_if_diverging(step)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        step, team = self.global_step + 1, self.method.team
        super().optimizer_step(*args, **kwargs)
        with self.stepping("after", step):
            self.method.after_step(step)
        # Ranks may differ in a user's running statistics, and rank 0's are those that are kept.
        self.trainer.should_stop |= any(team.largest(self.method.converged and not team.rank))

    def on_train_end(self) -> None:
        self._stop_if_diverging(self.global_step)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["first_loss"] = self._first_loss

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._first_loss = checkpoint["first_loss"]

    def curves(self) -> dict[str, float]:
        values = torch.stack([each.double() for each in self.latest.values()])
        return dict(zip(self.latest, self.method.team.mean(values).tolist(), strict=True))

    @torch.no_grad()
    def require_sound(self) -> None:
        step = self.global_step
        self._stop_if_diverging(step)
        # A batch norm would learn from the check, and so depend on when the run was saved.
        buffers = [(each, each.clone()) for each in self.method.buffers()]
        for attempt in range(3):
            tried = self._loss("check", self.global_rank, step, attempt)[0]
            if not self._is_wild(loss := float(self.method.team.mean(tried))):
                for buffer, before in buffers:
                    buffer.copy_(before)
                return
        raise self._diverged(step, loss)

    def _loss(self, *purpose: str | int) -> tuple[Tensor, dict[str, Tensor]]:
        with self.stepping(*purpose):
            return self.method.loss(stream(self.seed, *purpose, device=self.device))

    def _both_ways(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor], Any]:
        """The loss, the curves and the gradients, as one piece of work for a graph."""
        loss, curves = self.method.loss(generator)
        return loss.detach(), curves, torch.autograd.grad(loss, self._trained(), allow_unused=True)

    def _trained(self) -> list[Tensor]:
        return [each for each in self.method.parameters() if each.requires_grad]

    def _stop_if_diverging(self, last: int) -> None:
        losses = self.method.team.mean(torch.stack(self._unread)).tolist() if self._unread else []
        self._unread = []
        for step, loss in enumerate(losses, last + 1 - len(losses)):
            if self._first_loss is None:
                self._first_loss = loss
            # One wild batch is survived, thanks to clipping.
            self._wild_steps = self._wild_steps + 1 if self._is_wild(loss) else 0
            if self._wild_steps >= _PATIENCE or not math.isfinite(loss):
                raise self._diverged(step, loss)

    def _is_wild(self, loss: float) -> bool:
        return not abs(loss) < _BLOWN_UP * (1 + abs(self._first_loss or 0))

    def _diverged(self, step: int, loss: float) -> RunError:
        return RunError(
            f"Training diverged at step {step}: the loss went from {self._first_loss:.3g} to "
            f"{loss:.3g}. Try a lower model.lr."
        )
