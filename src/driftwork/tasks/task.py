"""What runs need from a kind of problem. `conf/problems.yaml` names each one's class."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import torch

from driftwork.config.checks import checked, option_types
from driftwork.config.overrides import require_known
from driftwork.core.results import Draws
from driftwork.tasks.sample_files import ARRAYS, write_points

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Fitted = TypeVar("Fitted")
Figures = dict[str, "Figure"]
TableRows = list[list[str]]


@dataclass(frozen=True)
class Findings:
    """An evaluation: metrics for the summary, warnings about them, and material for the report.

    Attributes:
        tables: By title; the first row of each is its header.
        files: The columns of CSV files, by file name.
        pictures: Makes the plots, by file name. matplotlib is slow to import, so it waits for this.
        fingerprint: Takes the place of the run's, now that it is known where the problem matters.
    """

    metrics: dict[str, Any] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    tables: dict[str, TableRows] = field(default_factory=dict)
    pictures: Callable[[], Figures] = dict
    fingerprint: dict[str, Any] | None = None
    notes: list[str] = field(default_factory=list)
    files: dict[str, dict[str, list[Any]]] = field(default_factory=dict)


@dataclass(frozen=True)
class Setup:
    """What a task is made from.

    Attributes:
        problem: Makes the problem, which reads the user's files.
        method: The class of the method that will be shown it.
        stored: The fingerprint of the run that is being opened, if any.
        whole: False if the run is only to be drawn from or scored with.
        inherited: Whether `stored` is that of another run, which this one fine-tunes.
    """

    problem: Callable[[], Any]
    method: type
    device: torch.device
    dtype: torch.dtype | None
    stored: Mapping[str, Any] | None = None
    whole: bool = True
    inherited: bool = False

    @property
    def reads_sentinel(self) -> bool:
        """For a `Density`."""
        return self.stored is None or self.stored.get("reads_sentinel", False)


class Task(ABC, Generic[Fitted]):
    """A problem, checked and placed on a device. A subclass is made from a `Setup`.

    `Run.export`, `score`, `act` and the like call the task's method of that name, if it has one.

    Attributes:
        given: All that the method is shown.
        names: Of the columns of a draw.
        facts: For the summary, such as the dimension.
        caveat: What even a run that passes every check cannot promise.
        whole: Whether it can be trained and evaluated on.
        weighted: Whether its draws may have weights, so that `draw` takes `resample`.
    """

    given: Any
    names: list[str]
    facts: dict[str, Any]
    caveat: str
    whole = True
    weighted = False

    @staticmethod
    def settings_for(given: Any) -> dict[str, Any]:
        """The settings that `train(KIND=given)` stands for, where that is no shipped name."""
        return {}

    @abstractmethod
    def evaluate(self, method: Fitted, n: int, seed: int) -> Findings:
        """Judge the fitted method on `n` draws or episodes."""

    @abstractmethod
    def draw(self, method: Fitted, n: int, generator: torch.Generator, /) -> Draws:
        """Draws in the user's units, on the CPU. Keyword-only arguments are options of `sample`."""

    def draw_options(self, options: Mapping[str, Any], where: str) -> dict[str, Any]:
        """The user's options, checked against `draw`. `where` names the run in a refusal."""
        for key in options:
            require_known(key, ["n", "out", "seed", *option_types(self.draw), "trust"], where)
        return checked(self.draw, options)

    @property
    def formats(self) -> tuple[str, ...]:
        """The suffixes of the files that its draws can be written to."""
        return ARRAYS

    def needs_resampling(self, path: Path) -> bool:
        """Whether such a file takes equally weighted draws only."""
        return False

    def write(self, path: Path, draws: Draws) -> None:
        write_points(path, draws.x.numpy(), self.names)

    def counters(self) -> dict[str, int]:
        """Running totals of the work done on the problem."""
        return {}

    def notes(self, totals: Mapping[str, float]) -> list[str]:
        """What the user should know about how their input was treated."""
        return []

    def probes(self) -> list[float]:
        """The values of its functions at a few fixed points, which are the default fingerprint."""
        return []

    def fingerprint(self) -> dict[str, Any]:
        """Plain values by which a later process can tell whether the problem has changed."""
        return {"trace": self.probes()}

    def matches(self, fingerprint: Mapping[str, Any]) -> bool:
        return same_values(self.probes(), fingerprint.get("trace", []), 1e-4, 1e-9)


def same_values(now: list[float], stored: list[Any], relative: float, absolute: float) -> bool:
    """Within those tolerances. A value that was not finite is stored as None."""
    return len(now) == len(stored) and all(
        not math.isfinite(new)
        if old is None
        else math.isclose(new, old, rel_tol=relative, abs_tol=absolute)
        for new, old in zip(now, stored, strict=True)
    )
