"""What runs need from a kind of problem. `conf/problems.yaml` names each one's class."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

import torch

from driftwork.config.overrides import require_known
from driftwork.core.method import Method
from driftwork.core.results import Draws

if TYPE_CHECKING:
    from matplotlib.figure import Figure

TableRows = list[list[str]]


@dataclass(frozen=True)
class Findings:
    """An evaluation: figures for the summary, reasons to doubt them, and material for the report.

    Attributes:
        tables: By title; the first row of each is its header.
        files: The columns of CSV files, by file name.
        pictures: Makes the plots, by file name.
        fingerprint: Takes the place of the run's, now that it is known where the problem matters.
    """

    metrics: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    tables: dict[str, TableRows] = field(default_factory=dict)
    pictures: Callable[[], dict[str, "Figure"]] = dict
    fingerprint: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)
    files: dict[str, dict[str, list[Any]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Setup:
    """What a case is made from.

    Attributes:
        problem: Makes the problem, which reads the user's files.
        method: The class of the method that will be shown it.
        stored: The fingerprint of the run that is being opened, if any.
        whole: False if the run is only to be drawn from or scored with.
    """

    problem: Callable[[], Any]
    method: type
    device: torch.device
    dtype: torch.dtype | None
    stored: Mapping[str, Any] | None = None
    whole: bool = True

    @property
    def reads_sentinel(self) -> bool:
        """For a `Density`."""
        return self.stored is None or self.stored.get("reads_sentinel", False)


class Task(Protocol):
    """A problem, checked and placed on a device. Its class takes a `Setup`.

    Attributes:
        given: All that the method is shown.
        facts: For the summary, such as the dimension.
        caveat: What even a run that passes every check cannot promise.
        whole: Whether it can be trained and evaluated on.
    """

    given: Any
    facts: dict[str, Any]
    caveat: str
    whole: bool

    @property
    def names(self) -> list[str]:
        """Of the columns of a draw."""

    @property
    def formats(self) -> tuple[str, ...]:
        """The suffixes of the files that its draws can be written to."""

    def counters(self) -> dict[str, int]:
        """Running totals of the work done on the problem."""

    def notes(self, totals: Mapping[str, float]) -> list[str]:
        """What the user should know about how their input was treated."""

    def fingerprint(self) -> dict[str, Any]:
        """Plain values by which a later process can tell whether the problem has changed."""

    def matches(self, fingerprint: Mapping[str, Any]) -> bool: ...

    def draw(
        self,
        method: Method,
        n: int,
        generator: torch.Generator,
        resample: bool,
        options: Mapping[str, Any],
    ) -> Draws:
        """Draws in the user's units, on the CPU. The options are as the user gave them."""

    def write(self, path: Path, draws: Draws) -> None: ...

    def evaluate(self, method: Method, n: int, seed: int) -> Findings: ...


def require_options(options: Mapping[str, Any], own: list[str], what: str) -> None:
    """Refuse an option of `sample` that is neither one of every run's nor one of `own`."""
    for key in options:
        require_known(key, ["n", "out", "seed", *own, "trust"], f" for {what}")


class Probed(ABC):
    """For a case that is made of functions, which are known by their values at a few points."""

    whole = True
    facts: dict[str, Any]

    @abstractmethod
    def probes(self) -> list[float]: ...

    def counters(self) -> dict[str, int]:
        return {}

    def notes(self, totals: Mapping[str, float]) -> list[str]:
        return []

    def fingerprint(self) -> dict[str, Any]:
        return {"trace": self.probes()}

    def matches(self, fingerprint: Mapping[str, Any]) -> bool:
        now, then = self.probes(), fingerprint.get("trace", [])
        return len(now) == len(then) and all(
            not math.isfinite(new)
            if old is None
            else math.isclose(new, old, rel_tol=1e-4, abs_tol=1e-9)
            for new, old in zip(now, then, strict=True)
        )
