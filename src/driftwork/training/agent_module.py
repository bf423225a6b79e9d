"""The Lightning module for an agent."""

import time
from collections.abc import Sequence
from typing import Any

import torch

from driftwork.core.method import SILENT, Agent, Monitor
from driftwork.core.random import stream
from driftwork.training.module import MethodModule

# Long enough to hide Lightning's cost for each call, and short enough to answer a signal.
_SECONDS_A_CALL = 0.1


class AgentModule(MethodModule[Agent]):
    """Trains an `Agent`. `max_steps` and `global_step` count the environment's.

    Args:
        pauses: Callbacks are run at every multiple of each of these, and at times in between.
    """

    def __init__(
        self,
        method: Agent,
        seed: int = 0,
        monitor: Monitor = SILENT,
        pauses: Sequence[int] = (100,),
    ) -> None:
        super().__init__(method, seed, monitor)
        self.automatic_optimization, self.pauses = False, pauses

    def setup(self, stage: str) -> None:
        super().setup(stage)
        if self.method.team.size > 1:
            for optimiser in self.method.optimisers:
                hook = optimiser.register_step_pre_hook(self.average_gradients)
                self._fitting.callback(hook.remove)

    def configure_optimizers(self) -> list[torch.optim.Optimizer] | None:
        return self.method.optimisers or None

    def training_step(self, batch: int, batch_idx: int) -> None:
        agent, started = self.method, time.monotonic()
        end = min((agent.steps // each + 1) * each for each in self.pauses)
        end = min(end, self.trainer.max_steps) if self.trainer.max_steps > 0 else end
        try:
            while True:
                turn = agent.steps // agent.round
                generator = stream(self.seed, "step", 0, turn, device=self.device)
                with torch.autocast(self.device.type, enabled=False):
                    self.noteworthy = agent.advance(end - agent.steps, generator)
                if self.noteworthy or agent.steps == end:
                    break
                if any(agent.team.largest(time.monotonic() > started + _SECONDS_A_CALL)):
                    break
        finally:
            # Lightning would count the steps of every optimiser, and stand still in the warm-up.
            loop = self.trainer.fit_loop.epoch_loop.manual_optimization
            loop.optim_step_progress.total.completed = agent.steps

    def curves(self) -> dict[str, float]:
        return self.method.curves()

    def require_sound(self) -> None:
        self.method.require_sound()

    def best(self) -> dict[str, Any] | None:
        agent = self.method
        content = {"state_dict": agent.best.state_dict(), "global_step": agent.best_step}
        return content if agent.best_step else None
