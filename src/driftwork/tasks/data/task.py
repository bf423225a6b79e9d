"""Data as a run sees it."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from driftwork.core.dataset import Dataset
from driftwork.core.errors import InputError
from driftwork.core.method import Method
from driftwork.core.results import Draws
from driftwork.core.state import from_plain, to_plain
from driftwork.io.records import Records
from driftwork.methods.generative.base import Generative
from driftwork.problems.data.codec import Codec
from driftwork.problems.data.prepared import Prepared
from driftwork.problems.data.sources import Source
from driftwork.tasks.data import drawing, outputs, scoring
from driftwork.tasks.data.evaluation import evaluate
from driftwork.tasks.sample_files import ARRAYS
from driftwork.tasks.task import Findings, Setup


class DataTask:
    """The fingerprint holds the codec, so that drawing and scoring do without the data."""

    caveat = "The held-out rows come from the same data, so they share its biases."

    def __init__(self, setup: Setup) -> None:
        assert issubclass(setup.method, Generative)
        self.source: Source = setup.problem()
        if self.source.wishes.weight:
            raise InputError(
                "data.weight is for a transport. A model of data weighs its rows equally."
            )
        self.whole, self.tokens = setup.whole, setup.method.takes_tokens
        self.facts: dict[str, Any] = {}
        stored = _codec(setup.stored) if setup.stored else None
        if self.whole:
            self.source.levels = stored.levels if stored else None
            self.data = data = Prepared(self.source, self.tokens, stored)
            like = torch.zeros((), dtype=setup.dtype or torch.float32, device=setup.device)
            self.codec = data.codec
            self.given: Dataset = data.codec.dataset(
                data.rows(data.train, like), data.rows(data.validation, like)
            )
            sizes = len(data.train), len(data.validation), len(data.test)
            self.facts = dict(
                zip(["train_rows", "validation_rows", "test_rows"], sizes, strict=True)
            )
        else:
            assert stored
            self.codec, self.given = stored, stored.dataset()
        self.names, self.facts["dim"] = self.codec.names, self.given.dim
        self.formats: tuple[str, ...] = (".csv", *ARRAYS[:2])
        if self.codec.channels is not None:
            self.formats = (*ARRAYS, ".png")
        elif self.codec.joiner is not None:
            self.formats = (".txt", *ARRAYS)

    def counters(self) -> dict[str, int]:
        return {}

    def notes(self, totals: Mapping[str, float]) -> list[str]:
        return self.data.notes

    def fingerprint(self) -> dict[str, Any]:
        return {"digest": self.data.digest, "codec": to_plain(self.codec)}

    def matches(self, fingerprint: Mapping[str, Any]) -> bool:
        return not self.whole or self.data.digest == fingerprint.get("digest")

    def draw(
        self,
        method: Method,
        n: int,
        generator: torch.Generator,
        resample: bool,
        options: Mapping[str, Any],
    ) -> Draws:
        assert isinstance(method, Generative)
        return drawing.draw(method, self.codec, n, generator, options)

    def score(
        self, method: Method, data: Any, generator: torch.Generator, options: Mapping[str, Any]
    ) -> tuple[Tensor, Records]:
        assert isinstance(method, Generative)
        reading = self.source.reading(self.tokens)
        return scoring.score(method, self.codec, data, reading, generator, options)

    def columns(self, draws: Draws) -> list[tuple[str, np.ndarray]]:
        return outputs.columns(self.codec, draws)

    def write(self, path: Path, draws: Draws) -> None:
        outputs.write(path, self.codec, draws)

    def evaluate(self, method: Method, n: int, seed: int) -> Findings:
        assert isinstance(method, Generative)
        return evaluate(method, self.data, n, seed)


def _codec(stored: Mapping[str, Any]) -> Codec:
    try:
        return from_plain(Codec, stored["codec"], torch.device("cpu"))
    except (KeyError, TypeError, AttributeError) as error:
        raise InputError("The run's fingerprint.json is damaged.") from error
