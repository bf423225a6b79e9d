"""The options of `data=`: the user's file, the shipped sets, and sets made from a formula."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from annotated_types import Interval

from driftwork.core.errors import InputError
from driftwork.core.options import Held, Input, held
from driftwork.io.files import read_records
from driftwork.io.reading import Reading
from driftwork.io.records import Records
from driftwork.io.shipped import shipped

Names = list[str] | None
RowCount = Annotated[int, Interval(ge=5, le=10_000_000)]


@dataclass(frozen=True)
class ColumnOptions:
    """What the user said of the columns, and the share of the rows for each held-out set."""

    condition: list[str] = field(default_factory=list)
    ignore: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    continuous: list[str] = field(default_factory=list)
    held_out: float = 0.15
    group: bool = True
    weight: str | None = None


class Source(ABC):
    """`levels` are the categories of the stored run that these data are read for, if any."""

    options = ColumnOptions()
    levels: dict[str, list[str]] | None = None

    def reading(self, tokens: bool) -> Reading:
        return Reading(
            tokens="characters" if tokens else None,
            conditions=self.options.condition,
            skipped=self.options.ignore,
        )

    @abstractmethod
    def read(self, tokens: bool) -> Records: ...


class File(Source):
    """A table, an array, a text file or a folder of images.

    Args:
        condition, ignore: The columns to condition on, and those to leave out.
        weight: For a transport, a column of weights.
        categorical, continuous: Columns to model as such, whatever they look like.
        held_out: The share of the rows for stopping, and as many for testing.
        group: Hold out a row's copies with it, unless chance explains them.
        decimal, header, encoding, key: How the file is written, and which array of an `.npz`.
        size: Images are cropped to a square of this many pixels.
        tokens, length: How text is cut into sequences.
    """

    def __init__(
        self,
        *,
        path: Annotated[Any, Input.DATA],
        condition: Names = None,
        ignore: Names = None,
        weight: str | None = None,
        categorical: Names = None,
        continuous: Names = None,
        held_out: Annotated[float, Interval(gt=0, le=0.4)] = 0.15,
        group: bool = True,
        decimal: Literal[".", ","] | None = None,
        header: bool | None = None,
        encoding: str | None = None,
        key: str | None = None,
        size: Annotated[int, Interval(ge=4, le=128)] | None = None,
        tokens: Literal["characters", "words"] = "characters",
        length: Annotated[int, Interval(ge=1, le=1024)] | None = None,
    ) -> None:
        if not isinstance(path, str | Held):
            raise InputError(f"path={path}: it should name one file or folder.")
        self.path, self.tokens = path, tokens
        own = [each or [] for each in (condition, ignore, categorical, continuous)]
        self.options = ColumnOptions(own[0], own[1], own[2], own[3], held_out, group, weight)
        self.format = Reading(
            key=key, decimal=decimal, header=header, encoding=encoding, size=size, length=length
        )

    def reading(self, tokens: bool) -> Reading:
        return replace(
            self.format,
            tokens=self.tokens if tokens else None,
            conditions=self.options.condition,
            categorical=self.options.categorical,
            levels=self.levels,
            skipped=self.options.ignore,
        )

    def read(self, tokens: bool) -> Records:
        return read_records(self.path, self.reading(tokens))


def file_settings(group: str, rows: Any) -> dict[str, Any]:
    """For a path, an array or a frame. A plain word is a name, unless a folder is called so."""
    is_name = isinstance(rows, str) and rows.isidentifier() and not Path(rows).exists()
    return {} if is_name else {group: "file", f"{group}.path": held(rows)}


class Shipped(Source):
    """A `file` that comes with the package. `data/README.md` gives its source."""

    file: str

    def __init__(self, *, condition: Names = None, ignore: Names = None) -> None:
        self.options = ColumnOptions(condition or [], ignore or [])

    def read(self, tokens: bool) -> Records:
        records = read_records(shipped("data") / self.file, self.reading(tokens))
        records.source = self.file
        return records


class Penguins(Shipped):
    file = "penguins.csv"


class BreastCancer(Shipped):
    file = "breast_cancer.csv"


class Digits(Shipped):
    file = "digits.npz"


class Synthetic(Source):
    """The same rows every time, whatever the run's seed."""

    def __init__(self, *, rows: RowCount = 20_000) -> None:
        self.rows = rows

    @abstractmethod
    def make(self, n: int, random: np.random.RandomState) -> np.ndarray: ...

    def read(self, tokens: bool) -> Records:
        # Unlike NumPy's newer generators, this one keeps its stream from version to version.
        rows = self.make(self.rows, np.random.RandomState(0))
        return read_records(Held(rows), self.reading(tokens))


class Moons(Synthetic):
    """Two interlocking half circles of radius 1, with noise of std 0.1."""

    def make(self, n: int, random: np.random.RandomState) -> np.ndarray:
        arc, lower = _circle(math.pi * random.rand(n)), random.rand(n, 1) < 0.5
        return np.where(lower, [1, 0.5] - arc, arc) + 0.1 * random.randn(n, 2)


class EightGaussians(Synthetic):
    """Means spaced evenly on a circle of radius 5, with std 0.5."""

    def make(self, n: int, random: np.random.RandomState) -> np.ndarray:
        return 5 * _circle(random.randint(8, size=n) * math.pi / 4) + 0.5 * random.randn(n, 2)


class Checkerboard(Synthetic):
    """Uniform on eight alternate unit squares of [-2, 2]²."""

    def make(self, n: int, random: np.random.RandomState) -> np.ndarray:
        column = random.randint(4, size=n)
        row = 2 * random.randint(2, size=n) + column % 2
        return np.stack([column, row], 1) + random.rand(n, 2) - 2


class Spirals(Synthetic):
    """Two arms ±θ (cos θ, sin θ) up to θ = 3π, with noise of std 0.25."""

    def make(self, n: int, random: np.random.RandomState) -> np.ndarray:
        angle, arm = 3 * math.pi * np.sqrt(random.rand(n)), random.choice([-1, 1], n)
        return (angle * arm)[:, None] * _circle(angle) + 0.25 * random.randn(n, 2)


class Markov(Synthetic):
    """Sixteen steps of a chain on four states, from a uniform start."""

    transitions = np.array(
        [[0.1, 0.7, 0.2, 0.0], [0.0, 0.2, 0.5, 0.3], [0.3, 0.0, 0.1, 0.6], [0.5, 0.1, 0.0, 0.4]]
    )

    def make(self, n: int, random: np.random.RandomState) -> np.ndarray:
        states, edges = [random.randint(4, size=n)], self.transitions.cumsum(1)[:, :-1]
        for _ in range(15):
            states.append((edges[states[-1]] <= random.rand(n, 1)).sum(1))
        return np.stack(states, 1)


class Spins(Synthetic):
    """Ten spins, with the `fields` and, above the diagonal, the `couplings` of a pairwise model."""

    fields = 0.3 * np.cos(2.0 * np.arange(10))
    couplings = np.triu(0.35 * np.sin(np.arange(100.0).reshape(10, 10) ** 2), 1)

    def make(self, n: int, random: np.random.RandomState) -> np.ndarray:
        states = (np.arange(1024)[:, None] >> np.arange(10) & 1) * 2.0 - 1
        mass = np.exp(((self.fields + states @ self.couplings) * states).sum(1))
        return states[random.choice(1024, n, p=mass / mass.sum())]


def _circle(angle: np.ndarray) -> np.ndarray:
    return np.stack([np.cos(angle), np.sin(angle)], 1)
