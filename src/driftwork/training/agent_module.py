"""The Lightning module for an agent."""

import time
from collections.abc import Sequence
from typing import Any

import torch

from driftwork.core.errors import InputError
from driftwork.core.method import SILENT, Agent, Monitor
from driftwork.core.random import stream
from driftwork.training.base_module import MethodModule

# Long enough to hide Lightning's cost for each call, and short enough to answer a signal.
_SECONDS_A_CALL = 0.1


class AgentModule(MethodModule[Agent]):
    """Trains an `Agent`. `max_steps` and `global_step` count the environment's.

    An epoch ends each time that the policy is scored. A scheduler steps with its optimiser.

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

    def on_fit_start(self) -> None:
        trainer, agent = self.trainer, self.method
        if trainer.fit_loop._data_source.instance is not self:
            raise InputError("An agent gathers its own data, and has no use for a DataLoader.")
        if agent.optimisers and trainer.optimizers != agent.optimisers:
            raise InputError(
                "An agent steps its own optimisers, so configure_optimizers must return "
                "self.method.optimisers. To use others, assign them to it first."
            )
        for config in trainer.lr_scheduler_configs:
            self._follow(config.scheduler)
        # A step that no call ends at would be missed by whoever waits for it.
        saves = [getattr(each, "_every_n_train_steps", 0) for each in trainer.checkpoint_callbacks]
        wanted = [trainer.log_every_n_steps, *saves]  # type: ignore[attr-defined]
        self._pauses = [*self.pauses, *filter(None, wanted)]
        super().on_fit_start()

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> int | None:
        scored, self.noteworthy = self.noteworthy, False
        return -1 if scored and self.watched else None

    def training_step(self, batch: int, batch_idx: int) -> None:
        agent, started = self.method, time.monotonic()
        end = min((agent.steps // each + 1) * each for each in self._pauses)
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
        if self.watched:
            curves = self.curves()
            values = agent.team.mean(torch.tensor([*curves.values()], dtype=torch.float64))
            logged = self.noteworthy or self.is_log_step(agent.steps)
            self.publish(dict(zip(curves, values, strict=True)), agent.steps, logged)

    def curves(self) -> dict[str, float]:
        curves, optimisers = self.method.curves(), self.method.optimisers
        return curves | {"lr": float(optimisers[0].param_groups[0]["lr"])} if optimisers else curves

    def require_sound(self) -> None:
        self.method.require_sound()

    def best(self) -> dict[str, Any] | None:
        agent = self.method
        content = {"state_dict": agent.best.state_dict(), "global_step": agent.best_step}
        return content if agent.best_step else None

    def _follow(self, scheduler: Any) -> None:
        """Under manual optimisation Lightning leaves schedulers to the module."""
        if isinstance(scheduler, torch.optim.lr_scheduler.ReduceLROnPlateau):
            raise InputError("An agent's scheduler steps with each update, and can watch no curve.")
        agent, optimiser = self.method, scheduler.optimizer
        agent.decaying = [each for each in agent.decaying if each is not optimiser]
        self._fitting.callback(
            optimiser.register_step_post_hook(lambda *_: scheduler.step()).remove
        )
