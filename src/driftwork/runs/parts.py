"""The objects of a run, built from its config."""

import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, cast

import torch
from hydra.utils import get_class

from driftwork.config import catalogue
from driftwork.config.build import factory, input_options
from driftwork.config.compose import Config
from driftwork.config.hardware import ONE, Hardware, Place
from driftwork.config.settings import Settings, read_settings
from driftwork.core.errors import InputError
from driftwork.core.method import Learner, Method, Solver
from driftwork.core.options import Input
from driftwork.core.random import derive_seed
from driftwork.devices.gpu import memory_advice, use_prebuilt_kernels
from driftwork.devices.portable import Portable
from driftwork.devices.threads import cpu_threads
from driftwork.io.reading import Reading
from driftwork.problems.user_code import describe, load_callable
from driftwork.runs.folder import Folder
from driftwork.runs.teachers import teacher_of
from driftwork.tasks.task import Setup, Task
from driftwork.training.checkpoints import load_checkpoint

# Those that change the result least come first.
_SIZES = (
    "batch_size",
    "paths",
    "particles",
    "chains",
    "buffer",
    "cells",
    "width",
    "time_steps",
    "rows",
)


@dataclass(frozen=True)
class Parts:
    config: Config
    settings: Settings
    hardware: Hardware
    device: torch.device
    task: Task
    method: Method
    place: Place

    @staticmethod
    def build(
        config: Config,
        stored: Mapping[str, Any] | None = None,
        whole: bool = True,
        place: Place = ONE,
    ) -> "Parts":
        """Check every option and read every input that is needed. Nothing is written.

        Args:
            stored: The fingerprint of the run that this config comes from.
            whole: False if the run is only to be drawn from or scored with.
        """
        settings, hardware = read_settings(config)
        device = _device(hardware, place)
        makers = [factory(config, group) for group in catalogue.problem_groups(config)]
        make_problem = makers[0] if len(makers) == 1 else lambda: [make() for make in makers]
        make_method = factory(config, "model")
        make_task = get_class(catalogue.task_of(config))
        teacher = teacher_of(config)
        inherited = bool(settings.init and not stored)
        if not stored and (earlier := teacher or (settings.init and Folder(settings.init))):
            stored = earlier.fingerprint()
        dtype = {None: None, 32: torch.float32, 64: torch.float64}[hardware.bits]
        taker = cast(type, make_method.func)
        if issubclass(taker, Solver) and place.size > 1:
            raise InputError(
                f"model={config['model']['name']} is a solver, which runs on one device. Use "
                "hardware=cpu or hardware=cuda; on a CPU it uses every core."
            )
        if hardware.graphs and not getattr(taker, "capturable", False):
            raise InputError(
                f"model={config['model']['name']} has no rollout or agent's update for "
                "hardware.graphs=true to capture."
            )
        # Initial weights come from torch's global generator, which is left as it was found.
        # A user's file that draws its data from it at import gets the same data every time.
        with torch.random.fork_rng(devices=[]), memory_advice(what_to_lower(config)):
            torch.default_generator.manual_seed(0)
            task = make_task(Setup(make_problem, taker, device, dtype, stored, whole, inherited))
            if teacher and stored and not task.matches(stored):
                raise InputError(f"The data are not those that {teacher.path} was trained on.")
            loaded = _loaded(config, task, device, dtype or torch.float32)
            torch.default_generator.manual_seed(derive_seed(settings.seed, "weights"))
            try:
                method = make_method(task.given, **loaded).to(device, dtype or torch.float32)
            except TypeError as error:
                if "class" not in config["model"]:
                    raise
                raise InputError(f"{taker.__name__} cannot be made: {describe(error)}") from error
        if not isinstance(method, Solver) and settings.steps is None:
            raise InputError(f"model={config['model']['name']} needs a number of steps.")
        return Parts(config, settings, hardware, device, task, method, place)

    @property
    def title(self) -> str:
        model, *problem = self.choices.values()
        return f"{model} on {' to '.join(problem)}"

    @property
    def choices(self) -> dict[str, str]:
        """The names of the model and of the problem, by group."""
        groups = ["model", *catalogue.problem_groups(self.config)]
        return {group: self.config[group]["name"] for group in groups}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        _restore(self.method, checkpoint)

    def threads(self) -> contextlib.AbstractContextManager[None]:
        return cpu_threads(self.hardware.threads, self.place.devices)


def _loaded(config: Config, task: Task, device: torch.device, dtype: torch.dtype) -> dict[str, Any]:
    """What the model's options name: a function, a table, or the fitted method of another run."""
    loaded: dict[str, Any] = {}
    for name, mark in input_options(config, "model").items():
        value = config["model"][name]
        if mark is Input.RUN:
            run = Folder(value)
            loaded[name] = factory(run.config(), "model")(task.given).to(device, dtype)
            _restore(loaded[name], load_checkpoint(run.checkpoint))
        elif mark is Input.TABLE:
            # polars is slow to import, and most runs do without it.
            from driftwork.io.files import read_columns

            loaded[name] = read_columns(Path(value), Reading(group="model"))
        elif name != "class":
            loaded[name] = Portable(load_callable(value) if isinstance(value, str) else value)
    return loaded


def state_of(checkpoint: dict[str, Any]) -> dict[str, Any]:
    return {key.removeprefix("method."): each for key, each in checkpoint["state_dict"].items()}


def _restore(method: Method, checkpoint: dict[str, Any]) -> None:
    try:
        method.load_state_dict(state_of(checkpoint))
    except (RuntimeError, TypeError, KeyError) as error:
        raise InputError("The run's checkpoint does not fit its config.yaml.") from error
    if isinstance(method, Learner):
        method.updates = checkpoint["global_step"]


def what_to_lower(config: Config) -> str:
    """The run's options that set how much memory it needs."""
    found = [
        f"{group}.{key}" + ("" if config[group][key] is None else f" (now {config[group][key]})")
        for key in _SIZES
        for group in ["model", *catalogue.problem_groups(config)]
        if key in config[group]
    ]
    return f"Lower {' or '.join(found) or 'the size of the problem'}"


def gpus_for(hardware: Hardware) -> int:
    """How many GPUs the run may use."""
    gpus = 0 if hardware.name in ("cpu", "cpu_ddp") else torch.cuda.device_count()
    if gpus and torch.cuda.is_available():
        return gpus
    if hardware.name in ("cuda", "multi_gpu"):
        reason = "it sees no GPU" if torch.version.cuda else "it was built without CUDA"
        raise InputError(f"hardware={hardware.name} needs a GPU, but torch has none: {reason}.")
    return 0


def _device(hardware: Hardware, place: Place) -> torch.device:
    gpus = gpus_for(hardware)
    if not gpus:
        return torch.device("cpu")
    use_prebuilt_kernels()
    # A scheduler may show each rank its own GPU alone.
    return torch.device("cuda", place.local % gpus)
