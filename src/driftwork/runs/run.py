"""A run, as Python users see it."""

import secrets
import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from driftwork.config.checks import convert
from driftwork.config.compose import Config
from driftwork.config.settings import EvalDraws
from driftwork.core.errors import InputError
from driftwork.core.method import Method
from driftwork.core.options import Count, Seed
from driftwork.core.random import stream
from driftwork.core.results import Draws
from driftwork.runs import inputs
from driftwork.runs.folder import Folder
from driftwork.runs.parts import Parts
from driftwork.runs.results import write_results
from driftwork.training.checkpoints import load_checkpoint


class Run:
    """A run folder. Opening one reads plain files only; the model is built when first needed.

    Args:
        trust: Allow importing the Python file that the run names.
        replacements: The run's function again, or its file's new place, by option.
    """

    def __init__(
        self,
        path: str | Path,
        trust: bool = False,
        replacements: Mapping[str, Any] | None = None,
        parts: Parts | None = None,
    ) -> None:
        self.folder = Folder(path)
        self.folder.record()
        self.trusted, self._replacements, self._parts = trust, dict(replacements or {}), parts
        self._notes: list[str] = []

    def __repr__(self) -> str:
        return f"Run({str(self.path)!r})"

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def summary(self) -> dict[str, Any]:
        return self.folder.summary()

    @property
    def config(self) -> Config:
        return self.folder.config()

    @property
    def names(self) -> list[str]:
        """The names of the coordinates."""
        return self._fitted().case.names

    @property
    def caveat(self) -> str:
        """What even a reliable run of this kind cannot promise."""
        return self._fitted().case.caveat

    @property
    def model(self) -> Method:
        """The fitted method. It works in the coordinates of its target, which have no bounds."""
        return self._fitted().method

    def draw(self, n: int, seed: int | None = None, resample: bool = False) -> Draws:
        """`n` fresh draws in the user's coordinates; from a learned sampler, with log-weights.

        With `resample` those are resampled to equal weights, from a pool four times as large.
        """
        n, parts = convert(n, Count, "n"), self._fitted()
        seed = secrets.randbits(63) if seed is None else convert(seed, Seed, "seed")
        with parts.threads():
            return parts.case.draw(
                parts.method, n, stream(seed, "sample", device=parts.device), resample
            )

    def sample(self, n: int, seed: int | None = None) -> Tensor:
        """`n` equally weighted draws, as an `(n, d)` tensor."""
        return self.draw(n, seed, resample=True).x

    def evaluate(self, n: int | None = None, seed: int | None = None) -> dict[str, Any]:
        """Evaluate again, rewrite the summary, plots and report, and return the summary."""
        parts = self._fitted()
        n = parts.settings.eval_draws if n is None else convert(n, EvalDraws, "n")
        seed = parts.settings.seed if seed is None else convert(seed, Seed, "seed")
        with self.folder.locked(), parts.threads():
            before = self.summary
            causes = before["warnings"][:1] if before["status"] == "failed" else []
            write_results(self.folder, parts, before["status"], causes + self._notes, n, seed)
        return self.summary

    def rebuild(self, changes: Config | None = None) -> tuple[Parts, list[str]]:
        """Unfitted objects from the stored config, and notes on the inputs that have changed."""
        try:
            config, notes = inputs.reconnect(self.folder, self.trusted, self._replacements)
            config |= changes or {}
            # A run opens wherever it is taken.
            if not torch.cuda.is_available():
                config["hardware"]["name"] = "cpu"
        except (KeyError, TypeError) as error:
            raise InputError(f"{self.path / 'config.yaml'} is damaged: {error!r}.") from error
        parts = Parts.build(config)
        if not parts.case.matches(self.folder.fingerprint()):
            advice = "The problem's values have changed since training. Restore it, or train again."
            raise InputError(" ".join([*notes, advice]))
        for note in notes:
            warnings.warn(note, stacklevel=2)
        return parts, notes

    def _fitted(self) -> Parts:
        if self._parts is None:
            if not self.folder.checkpoint.exists():
                raise InputError(f"{self.path} has no checkpoint. Resume the run first.")
            parts, self._notes = self.rebuild()
            parts.restore(load_checkpoint(self.folder.checkpoint))
            self._parts = parts
        return self._parts
