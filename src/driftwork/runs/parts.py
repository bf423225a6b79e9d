"""The objects of a run, built from its config."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch
from hydra.utils import get_class

from driftwork.config import catalogue
from driftwork.config.build import factory
from driftwork.config.compose import Config
from driftwork.config.settings import Hardware, Settings, read_settings
from driftwork.core.errors import InputError
from driftwork.core.method import Learner, Method
from driftwork.core.random import derive_seed
from driftwork.runs.case import Case


@dataclass(frozen=True)
class Parts:
    config: Config
    settings: Settings
    hardware: Hardware
    device: torch.device
    case: Case
    method: Method

    @staticmethod
    def build(config: Config) -> "Parts":
        """Check every option and read every input. Nothing is written."""
        settings, hardware = read_settings(config)
        device, kind = _device(hardware), catalogue.problem_kind(config["model"]["name"])
        make_problem, make_method = factory(config, kind), factory(config, "model")
        make_case = get_class(catalogue.problem_kinds()[kind]["_target_"])
        dtype = {"auto": None, 32: torch.float32, 64: torch.float64}[hardware.precision]
        # Initial weights come from torch's global generator, which is left as it was found.
        # A user's file that draws its data from it at import gets the same data every time.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            case = make_case(make_problem(), device, dtype)
            torch.default_generator.manual_seed(derive_seed(settings.seed, "weights"))
            method = make_method(case.given).to(device, dtype or torch.float32)
        if isinstance(method, Learner) and settings.steps is None:
            raise InputError(f"model={config['model']['name']} needs a number of steps.")
        return Parts(config, settings, hardware, device, case, method)

    @property
    def choices(self) -> dict[str, str]:
        """The names of the model and of the problem, by group."""
        groups = ["model", catalogue.problem_kind(self.config["model"]["name"])]
        return {group: self.config[group]["name"] for group in groups}

    def restore(self, checkpoint: dict[str, Any]) -> None:
        try:
            state = {key.removeprefix("method."): v for key, v in checkpoint["state_dict"].items()}
            self.method.load_state_dict(state)
        except (RuntimeError, TypeError, KeyError) as error:
            raise InputError("The run's checkpoint does not fit its config.yaml.") from error

    @contextlib.contextmanager
    def threads(self) -> Iterator[None]:
        before = torch.get_num_threads()
        torch.set_num_threads(self.hardware.threads or before)
        try:
            yield
        finally:
            torch.set_num_threads(before)


def _device(hardware: Hardware) -> torch.device:
    if hardware.name != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", 0)
    if hardware.name == "cuda":
        reason = "it sees no GPU" if torch.version.cuda else "it was built without CUDA"
        raise InputError(f"hardware=cuda needs a GPU, but torch has none: {reason}.")
    return torch.device("cpu")
