"""The Lightning module for a learner with one loss."""

import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.lr_scheduler import LRScheduler, ReduceLROnPlateau

from driftwork.core.errors import InputError, RunError
from driftwork.core.launcher import EAGER
from driftwork.core.method import SILENT, Learner, Monitor
from driftwork.core.random import seeded, stream
from driftwork.nn.average import set_ema_decay
from driftwork.training.base_module import MethodModule
from driftwork.training.epochs import Epoch

_WARMUP, _DECAY = 20, 1000
_BLOWN_UP, _PATIENCE = 1e5, 10
_MAX_NORM = 1.0
# Long enough for a loss to move by more than its noise, and for a save to cost little.
_EPOCH_STEPS = 100


class LearnerModule(MethodModule[Learner]):
    """Trains a `Learner` under any `Trainer`.

    Noise and learning rate depend on the seed, the rank and the step alone, so resuming is exact.
    The rate warms up and then falls, unless a subclass or a callback brings an optimiser or a
    scheduler. Gradients are clipped to norm 1, unless the trainer has a `gradient_clip_val`.

    Args:
        method: What is trained. It draws its own batches, unless it is given a `DataLoader`.
        seed: Of all the noise in training.
        monitor: Is told the progress of the method's `prepare`.
        optimiser: Makes one from the weights, in place of the method's own.
        scheduler: Makes one from the optimiser. It steps with each update or, if it is a
            `ReduceLROnPlateau`, on the loss of every hundredth.
        ema_decay: Of the averaged weights. By default they follow the last tenth of the steps.

    Attributes:
        latest: The loss and curves of the last step, as means over its batches.
    """

    def __init__(
        self,
        method: Learner,
        seed: int = 0,
        monitor: Monitor = SILENT,
        optimiser: Callable[..., torch.optim.Optimizer] | None = None,
        scheduler: Callable[..., LRScheduler] | None = None,
        ema_decay: float | None = None,
    ) -> None:
        super().__init__(method, seed, monitor)
        self._make_optimiser, self._make_scheduler = optimiser, scheduler
        if ema_decay is not None:
            set_ema_decay(method, ema_decay)
        self.latest: dict[str, Tensor] = {}
        self._accumulated: dict[int, dict[str, Tensor]] = {}
        self._unread: list[Tensor] = []
        self._wild_steps = 0
        self._first_loss: float | None = None
        self._own_optimiser: torch.optim.Optimizer | None = None
        self._peak_rates: list[float] = []
        self._resumed, self._rate = False, math.nan

    @property
    def accumulating(self) -> bool:
        return bool(self._accumulated)

    def train_dataloader(self) -> Iterable[int]:
        # A whole number is the length of an epoch, which Lightning then ends by itself.
        if not self.watched or isinstance(self.trainer.limit_train_batches, int):
            return super().train_dataloader()
        return Epoch(_EPOCH_STEPS * self.trainer.accumulate_grad_batches)

    def configure_optimizers(self) -> Any:
        made = self.method.optimiser()
        if self._make_optimiser:
            made = self._make_optimiser([w for group in made.param_groups for w in group["params"]])
        self._own_optimiser = made
        if not self._make_scheduler:
            return made
        scheduler = {"scheduler": self._make_scheduler(made), "interval": "step"}
        return {"optimizer": made, "lr_scheduler": scheduler | {"reduce_on_plateau": False}}

    def lr_scheduler_step(self, scheduler: Any, metric: Any) -> None:
        if metric is not None or not isinstance(scheduler, ReduceLROnPlateau):
            super().lr_scheduler_step(scheduler, metric)
        elif self.global_step % _EPOCH_STEPS == 0:
            # Lightning would leave out the epoch in which a run is resumed.
            scheduler.step(self.curves()["loss"])

    def on_fit_start(self) -> None:
        loop, own = self.trainer.fit_loop, self._own_optimiser
        # Before a checkpoint puts back the rates of its step.
        scheduled = own in self.trainer.optimizers and not self.trainer.lr_scheduler_configs
        self._peak_rates = self._rates() if scheduled else []
        self._set_rates(self.global_step + 1)
        # Lightning shows its loaders only after the callbacks, which need a prepared method.
        sources = [each._data_source for each in (loop, loop.epoch_loop.val_loop)]
        loaders = [each.dataloader() if each.is_defined() else None for each in sources]
        given = [
            None if isinstance(each, Epoch | itertools.count | None) else self._batches_of(each)
            for each in loaders
        ]
        with seeded(self.device, self.seed, "rows"):
            self._fitting.enter_context(self.method.reading(*given))
        super().on_fit_start()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        part = batch_idx % self.trainer.accumulate_grad_batches
        purpose: tuple[str | int, ...] = ("step", self.global_rank, self.global_step)
        purpose += (part,) if part else ()
        if self.method.launcher is EAGER:
            loss, curves = self._loss(*purpose, batch=batch)
        else:
            with self.stepping(*purpose):
                generator = stream(self.seed, *purpose, device=self.device)
                loss, curves, self._gradients = self.method.launcher.run(self._both_ways, generator)
        self._accumulated[part] = {"loss": loss.detach(), **curves}
        return loss

    @property
    def validation_step(self) -> Callable[[Any, int], None] | None:  # type: ignore[override]
        """None without a loader for it, since Lightning would then warn at every fit."""
        given = self._trainer and self._trainer.validate_loop._data_source.is_defined()
        return self._validate if given else None

    def backward(self, loss: Tensor, *args: Any, **kwargs: Any) -> None:
        if self.method.launcher is EAGER:
            super().backward(loss, *args, **kwargs)
        else:
            for each, gradient in zip(self._trained(), self._gradients, strict=True):
                each.grad = gradient if each.grad is None else each.grad + gradient

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        # Under a user's own Trainer, torch's wrapper has done it.
        if self.method.team.size > 1 and self.trainer.model is self:
            self.average_gradients(optimizer)

    def configure_gradient_clipping(
        self,
        optimizer: torch.optim.Optimizer,
        gradient_clip_val: float | None = None,
        gradient_clip_algorithm: str | None = None,
    ) -> None:
        """Lightning's own does not give the norm, and refuses fused Adam in mixed precision."""
        most = _MAX_NORM if gradient_clip_val is None else gradient_clip_val
        weights = [each for group in optimizer.param_groups for each in group["params"]]
        gradients = [each.grad for each in weights if each.grad is not None]
        self.latest["gradient_norm"] = norm = nn.utils.get_total_norm(gradients, foreach=True)
        if most > 0 and gradient_clip_algorithm == "value":
            nn.utils.clip_grad_value_(weights, most)
        elif most > 0:
            nn.utils.clip_grads_with_norm_(weights, most, norm, foreach=True)

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        step, team = self.global_step + 1, self.method.team
        self.latest, self.noteworthy = {}, step == 1
        if self._resumed:
            self._set_rates(step)
        self._resumed, self.method.updates = False, step - 1
        with self.method.manual():
            super().optimizer_step(*args, **kwargs)
        self._gather_curves(step)
        self._rate = self._rates()[0]
        if self._peak_rates and self._rates() != self._schedule(step):
            # A callback has changed them, and they are its own from now on.
            self._peak_rates = []
        self._set_rates(step + 1)
        with self.stepping("after", step):
            self.method.after_step(step)
        # Ranks may differ in a user's running statistics, and rank 0's are those that are kept.
        self.converged = any(team.largest(self.method.converged and not team.rank))
        self.trainer.should_stop |= self.converged
        if self.latest and self.watched:
            values = dict(zip(self.latest, self._mean_curves(), strict=True))
            # Lightning's rows count steps from 0.
            self.publish(values, step - 1, self.is_log_step(step) or self.trainer.should_stop)

    def on_train_end(self) -> None:
        self._stop_if_diverging(self.global_step)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["first_loss"] = self._first_loss

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._first_loss, self._resumed = checkpoint["first_loss"], True

    def curves(self) -> dict[str, float]:
        means = self._mean_curves().tolist()
        curves = dict(zip(self.latest, means, strict=True))
        return curves | {"lr": curves.get("lr", self._rate)}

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

    def _validate(self, batch: Any, batch_idx: int) -> None:
        """Logs `val_loss`: the loss of the raw weights, on the same noise in every epoch."""
        # What the method caches in inference mode could not be used in training.
        with torch.inference_mode(False), torch.no_grad():
            loss = self._loss("validation", self.global_rank, batch_idx, batch=batch)[0]
        self.log("val_loss", loss, prog_bar=True, sync_dist=True)

    def _batches_of(self, loader: Iterable[Any]) -> Iterator[Any]:
        """A user's batches as the steps will get them."""
        if isinstance(loader, Iterator):
            raise InputError("An iterator can be read only once. Give the Trainer a DataLoader.")
        for batch in loader:
            yield self.trainer.strategy.batch_to_device(self._on_before_batch_transfer(batch))

    def _loss(self, *purpose: str | int, batch: Any = 0) -> tuple[Tensor, dict[str, Tensor]]:
        """A whole number stands for a batch that the method draws itself."""
        with self.stepping(*purpose):
            generator = stream(self.seed, *purpose, device=self.device)
            method = self.method
            found = (
                method.loss(generator)
                if isinstance(batch, int)
                else method.loss_on(batch, generator)
            )
        if not (isinstance(found, tuple) and found[0].numel() == 1) or "step" in found[1]:
            raise InputError(
                f"{type(method).__name__}.loss must return a scalar and a dict of scalars, none of "
                "which is called step."
            )
        loss, curves = found
        for name in [name for name, each in curves.items() if not isinstance(each, Tensor)]:
            curves = curves | {name: loss.new_tensor(curves[name])}
        return loss, curves

    def _both_ways(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor], Any]:
        """The loss, the curves and the gradients, as one piece of work for a graph."""
        loss, curves = self.method.loss(generator)
        share = loss / self.trainer.accumulate_grad_batches
        return loss.detach(), curves, torch.autograd.grad(share, self._trained(), allow_unused=True)

    def _gather_curves(self, step: int) -> None:
        """Average the step's batches, and watch the loss. A user's `training_step` has none."""
        parts, self._accumulated = [*self._accumulated.values()], {}
        if not parts:
            return
        means = parts[0]
        if len(parts) > 1:
            means = {key: torch.stack([p[key] for p in parts]).double().mean() for key in means}
        self.latest = means | self.latest
        sound = self.latest.get("gradient_norm", means["loss"]).isfinite()
        self._unread.append(torch.where(sound, means["loss"], torch.nan))
        # Reading a loss waits for the device, so several are read together.
        if len(self._unread) == _PATIENCE:
            self._stop_if_diverging(step)

    def _mean_curves(self) -> Tensor:
        return self.method.team.mean(torch.stack([each.double() for each in self.latest.values()]))

    def _rates(self) -> list[float]:
        return [group["lr"] for group in self.trainer.optimizers[0].param_groups]

    def _schedule(self, step: int) -> list[float]:
        warm, slowing = min(step / _WARMUP, 1), (1 + step / _DECAY) ** 0.5
        return [peak * warm / slowing for peak in self._peak_rates]

    def _set_rates(self, step: int) -> None:
        groups = self.trainer.optimizers[0].param_groups
        for group, rate in zip(groups, self._schedule(step), strict=False):
            group["lr"] = rate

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
            f"{loss:.3g}. Try a lower model.lr{', or optimizer.lr' * bool(self._make_optimiser)}."
        )
