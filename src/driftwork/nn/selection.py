"""Averaged weights, the best of them on held-out rows, and the decision to stop."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from driftwork.core.state import Stateful, Stored
from driftwork.nn.average import update_average


@dataclass
class BestCheck:
    """`gain_*` are of the last check that improved by enough to go on for.

    With `pretrained`, the weights of step 0 came from another run.
    """

    initial: Tensor | None = None
    latest: float = math.nan
    best_loss: float = math.inf
    best_step: int = 0
    gain_loss: float = math.inf
    gain_step: int = 0
    gain_alone: float = math.inf
    due: int = 0
    stopped: bool = False
    pretrained: bool = False


class Selection(Stateful):
    """Checks come at steps that do not depend on the planned length, so a run can be extended.

    Args:
        patience: Stop after this many steps, plus half of those before them, without a gain of
            `tolerance`. None never stops, and keeps the latest average however it scores.
    """

    record: Stored[BestCheck]

    def __init__(self, network: nn.Module, patience: int | None, tolerance: float) -> None:
        super().__init__()
        self.patience, self.tolerance, self.record = patience, tolerance, BestCheck()
        self.average, self.best = (
            copy.deepcopy(network).requires_grad_(False).eval() for _ in range(2)
        )

    @property
    def kept(self) -> nn.Module:
        return (self.best if self.patience else self.average).eval()

    def begin(self, losses: Tensor, pretrained: bool = False) -> None:
        """Note the loss of each held-out row before any training."""
        initial, mean = losses[0].cpu(), float(losses[0].mean())
        self.record = BestCheck(initial, mean, mean, gain_loss=mean, due=10, pretrained=pretrained)

    def rewind(self, network: nn.Module) -> None:
        """Set `network` and both copies to the weights that the loaded run kept."""
        record = self.record
        # Only a run with no patience counts a best step without ever lowering its best loss.
        latest = record.best_step and not record.gain_step and record.best_loss == record.gain_loss
        weights = (self.average if latest else self.best).state_dict()
        for each in (network, self.average, self.best):
            each.load_state_dict(weights)

    @torch.no_grad()
    def update(self, network: nn.Module, step: int, losses: Callable[[nn.Module], Tensor]) -> None:
        update_average(self.average, network, step)
        record = self.record
        if not self.patience:
            record.best_step = step
        if step < record.due:
            return
        for kept, new in zip(self.average.buffers(), network.buffers(), strict=True):
            kept.copy_(new)
        now, alone = losses(self.average.eval()).cpu()
        # Checks start often, for a few rows are soon overfitted, and thin out to a tenth of it.
        record.latest, record.due = float(now.mean()), step + min(step, max(50, step // 10))
        if not self.patience:
            return
        # Of many tries on a few rows, one beats the start by luck. It must do so by a margin.
        assert record.initial is not None
        margin = float((now - record.initial.cpu()).std()) / math.sqrt(len(now))
        if record.latest < record.best_loss - margin * (not record.best_step):
            self.best.load_state_dict(self.average.state_dict())
            record.best_loss, record.best_step = record.latest, step
        if record.best_loss < record.gain_loss - self.tolerance:
            record.gain_loss, record.gain_step = record.best_loss, step
        # A network that is fast catching up with the model's other part has not had its turn.
        lag = float(alone.mean()) - record.best_loss
        if lag > 0 and record.gain_alone - float(alone.mean()) > lag / 3 + self.tolerance:
            record.gain_alone, record.gain_step = float(alone.mean()), step
        waited = (step - record.gain_step) / (self.patience + record.gain_step / 2)
        # There is no need to wait it out once the loss has clearly turned upwards.
        overfitted = record.latest - record.best_loss > 3 * margin + 10 * self.tolerance
        record.stopped = waited >= 1 or (waited >= 0.3 and overfitted)
