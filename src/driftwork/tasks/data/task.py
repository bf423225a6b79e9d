"""Data as a run sees it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.results import Draws
from driftwork.core.state import from_plain, to_plain
from driftwork.io.records import Records
from driftwork.methods.generative.base import Generative
from driftwork.problems.data.codec import Codec
from driftwork.problems.data.prepared import Prepared
from driftwork.problems.data.sources import Source, file_settings
from driftwork.tasks.data import drawing, outputs, scoring
from driftwork.tasks.data.evaluation import evaluate
from driftwork.tasks.data.export import export_model
from driftwork.tasks.sample_files import ARRAYS
from driftwork.tasks.task import Findings, Setup, Task


class DataTask(Task[Generative]):
    """The fingerprint holds the codec, so that drawing and scoring do without the data."""

    caveat = "The held-out rows come from the same data, so they share its biases."

    @staticmethod
    def settings_for(given: Any) -> dict[str, Any]:
        return file_settings("data", given)

    def __init__(self, setup: Setup) -> None:
        assert issubclass(setup.method, Generative)
        self.source: Source = setup.problem()
        if self.source.options.weight:
            raise InputError(
                "data.weight is for a transport. A model of data weighs its rows equally."
            )
        self.whole, self.tokens = setup.whole, setup.method.takes_tokens
        self.facts = {}
        stored = _codec(setup.stored) if setup.stored else None
        if self.whole:
            self.source.levels = stored.levels if stored else None
            self.data = data = Prepared(self.source, self.tokens, stored, setup.inherited)
            like = torch.zeros((), dtype=setup.dtype or torch.float32, device=setup.device)
            train, validation = data.rows(data.train, like), data.rows(data.validation, like)
            self.codec, self.given = data.codec, data.codec.dataset(train, validation)
            for part in ("train", "validation", "test"):
                self.facts[f"{part}_rows"] = len(getattr(data, part))
        else:
            assert stored
            self.codec, self.given = stored, stored.dataset()
        self.names, self.facts["dim"] = self.codec.names, self.given.dim

    @property
    def formats(self) -> tuple[str, ...]:
        if self.codec.channels is not None:
            return (*ARRAYS, ".png")
        return (".csv", *ARRAYS[:2]) if self.codec.joiner is None else (".txt", *ARRAYS)

    def notes(self, totals: Mapping[str, float]) -> list[str]:
        return self.data.notes

    def fingerprint(self) -> dict[str, Any]:
        return {"digest": self.data.digest, "codec": to_plain(self.codec)}

    def matches(self, fingerprint: Mapping[str, Any]) -> bool:
        return not self.whole or self.data.digest == fingerprint.get("digest")

    def draw(
        self, method: Generative, n: int, generator: torch.Generator, /, **options: Any
    ) -> Draws:
        return drawing.draw(method, self.codec, n, generator, options)

    def draw_options(self, options: Mapping[str, Any], where: str) -> dict[str, Any]:
        """Which of them apply depends on the model, so they are checked in drawing."""
        return dict(options)

    def score(
        self, method: Generative, data: Any, generator: torch.Generator, options: Mapping[str, Any]
    ) -> tuple[Tensor, Records]:
        reading = self.source.reading(self.tokens)
        return scoring.score(method, self.codec, data, reading, generator, options)

    def table(self, draws: Draws) -> list[tuple[str, np.ndarray]]:
        return outputs.columns(self.codec, draws)

    def write(self, path: Path, draws: Draws) -> None:
        outputs.write(path, self.codec, draws)

    def export(self, method: Generative, path: Path, checkpoint: str | None) -> str:
        if checkpoint:
            raise InputError("checkpoint= is for an agent: a model of data keeps its best.")
        return export_model(method, self.codec, path)

    def evaluate(self, method: Generative, n: int, seed: int) -> Findings:
        return evaluate(method, self.data, n, seed)


def _codec(stored: Mapping[str, Any]) -> Codec:
    try:
        return from_plain(Codec, stored["codec"], torch.device("cpu"))
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError("The run's fingerprint.json is damaged.") from error
