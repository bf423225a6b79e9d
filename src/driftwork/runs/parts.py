"""The objects of a run, built from its config."""

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import torch

from driftwork.config import catalogue
from driftwork.config.build import factory
from driftwork.config.compose import Config
from driftwork.config.settings import Hardware, Settings, read_settings
from driftwork.core.errors import InputError
from driftwork.core.method import Learner, Method
from driftwork.core.random import derive_seed, stream
from driftwork.core.target import Target
from driftwork.problems.densities.base import Density


@dataclass(frozen=True)
class Parts:
    config: Config
    settings: Settings
    hardware: Hardware
    density: Density
    target: Target
    method: Method

    @staticmethod
    def build(config: Config) -> "Parts":
        """Check every option and read every input. Nothing is written."""
        settings, hardware = read_settings(config)
        device = _device(hardware)
        make_problem = factory(config, catalogue.problem_kind(config["model"]["name"]))
        make_method = factory(config, "model")
        dtype = {"auto": None, 32: torch.float32, 64: torch.float64}[hardware.precision]
        # Initial weights come from torch's global generator, which is left as it was found.
        # A user's file that draws its data at import gets the same data every time.
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(0)
            density = make_problem()
            target = density.target(device, dtype)
            torch.default_generator.manual_seed(derive_seed(settings.seed, "weights"))
            method = make_method(target).to(device, dtype or torch.float32)
        if isinstance(method, Learner) and settings.steps is None:
            raise InputError(f"model={config['model']['name']} needs a number of steps.")
        return Parts(config, settings, hardware, density, target, method)

    def counters(self) -> dict[str, float]:
        return {
            "target_evaluations": self.target.evaluations,
            "nan_evaluations": self.target.undefined,
        }

    def restore(self, checkpoint: dict[str, Any]) -> None:
        state = {key.removeprefix("method."): v for key, v in checkpoint["state_dict"].items()}
        try:
            self.method.load_state_dict(state)
        except (RuntimeError, TypeError, KeyError) as error:
            raise InputError("The run's checkpoint does not fit its config.yaml.") from error

    def fingerprint(self) -> list[float]:
        """The density at fixed points. It shows a change in any file that the density reads."""
        x = torch.randn(
            24, self.target.dim, generator=stream(0, "fingerprint"), dtype=torch.float32
        )
        x = x * torch.logspace(-1, 1, len(x), dtype=x.dtype).unsqueeze(-1)
        with torch.no_grad():
            return self.density(x.to(self.target.origin())).tolist()

    def matches(self, fingerprint: list[float | None]) -> bool:
        return all(
            not math.isfinite(now)
            if then is None
            else math.isclose(now, then, rel_tol=1e-4, abs_tol=1e-4)
            for now, then in zip(self.fingerprint(), fingerprint, strict=True)
        )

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
