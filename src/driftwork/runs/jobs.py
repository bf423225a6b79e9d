"""What only training needs: the optimiser, scheduler, callbacks, logger and initial weights."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from driftwork.config.build import factory, training_groups
from driftwork.core.errors import InputError
from driftwork.core.method import Learner, Monitor, Solver
from driftwork.core.trainer_options import TrainerOptions
from driftwork.problems.user_code import describe
from driftwork.runs.folder import Folder
from driftwork.runs.parts import Parts, state_of
from driftwork.runs.trackers import LightningTracker, Tracker
from driftwork.training.checkpoints import load_checkpoint
from driftwork.training.job import Job
from driftwork.training.signals import StopRequest

_ONLY_OF_TRAINING = {
    "name", "class", "from", "module", "loss", "lr", "paths", "batch_size", "replay", "tolerance",
    "patience",
}  # fmt: skip


@dataclasses.dataclass(frozen=True)
class Training:
    parts: Parts
    options: TrainerOptions
    optimiser: Callable[..., Any] | None
    scheduler: Callable[..., Any] | None
    callbacks: list[Any]
    tracker: Tracker | None

    @staticmethod
    def of(parts: Parts) -> "Training":
        """Check these settings, and write their converted values back. Nothing is written."""
        config, method = parts.config, parts.method
        options = factory(config, "trainer")() if "trainer" in config else TrainerOptions()
        makers = {group: factory(config, group) for group in training_groups(config)}
        used = [*makers.keys() - {"logger"}, *["init"] * bool(parts.settings.init)]
        used += [
            f"trainer.{k}" for k, v in vars(options).items() if v != getattr(TrainerOptions, k)
        ]
        allowed = () if isinstance(method, Solver) else ("trainer.max_time", "callbacks", "init")
        for key in used:
            if not isinstance(method, Learner) and not key.startswith(allowed):
                raise InputError(f"model={parts.choices['model']} takes no {key}=.")
        optimiser, scheduler = makers.get("optimizer"), makers.get("scheduler")
        if isinstance(method, Learner) and (optimiser or scheduler):
            if optimiser and not optimiser.keywords.get("lr"):
                optimiser = functools.partial(optimiser, lr=method.lr)
            weights = [each for each in method.parameters() if each.requires_grad]
            trial = _made("optimizer", optimiser, weights) if optimiser else method.optimiser()
            if scheduler:
                _made("scheduler", scheduler, trial)
        callbacks = [
            _made(key, make) for key, make in makers.items() if key.startswith("callbacks")
        ]
        if callbacks:
            from lightning.pytorch import Callback

            if not all(isinstance(each, Callback) for each in callbacks):
                raise InputError("callbacks= takes subclasses of lightning.pytorch.Callback.")
        tracker = None
        if not parts.place.rank:
            own = "class" in config["logger"]
            tracker = LightningTracker(makers["logger"]) if own else makers["logger"]()
        return Training(parts, options, optimiser, scheduler, callbacks, tracker)

    def job(
        self, folder: Folder, monitor: Monitor, stop: StopRequest, saved: dict[str, Any]
    ) -> Job:
        parts, settings, hardware = self.parts, self.parts.settings, self.parts.hardware
        return Job(
            parts.method, parts.device, settings.seed, settings.steps, folder.checkpoint,
            settings.checkpoint_every, settings.log_every, monitor, stop, parts.task.counters,
            saved, hardware.mixed, hardware.compile, hardware.graphs, hardware.threads,
            self.options, self.optimiser, self.scheduler, self.callbacks,
            getattr(self.tracker, "logger", None), None if saved else self.initial,
        )  # fmt: skip

    @functools.cached_property
    def initial(self) -> tuple[dict[str, Any], bool] | None:
        """The state of the run that `init` names, and whether it had the same problem."""
        parts = self.parts
        if not parts.settings.init or parts.place.rank:
            return None
        folder = Folder(parts.settings.init)
        state = state_of(load_checkpoint(folder.checkpoint))
        for name, weight in parts.method.named_parameters():
            if (shape := getattr(state.get(name), "shape", None)) != weight.shape:
                raise InputError(
                    f"init={folder.path} has another network: its {name} is "
                    f"{'missing' if shape is None else [*shape]}, and here {[*weight.shape]}."
                )
        # What that run prepared would take the place of an option that has been changed.
        theirs, ours = folder.config()["model"], parts.config["model"]
        same = all(ours[key] == theirs[key] for key in (ours.keys() & theirs) - _ONLY_OF_TRAINING)
        return state, same and parts.task.matches(folder.fingerprint())


def _made(group: str, make: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return make(*arguments)
    except Exception as error:
        raise InputError(f"The options of {group} do not fit it. {describe(error)}") from error
