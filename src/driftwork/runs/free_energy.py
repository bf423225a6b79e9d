"""`driftwork.free_energy`: from work values to a free energy, with no run folder."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from driftwork.core.errors import InputError
from driftwork.io.work_files import read_work, thermal_energy, windows_of
from driftwork.metrics.work import analyse, summed_error
from driftwork.runs.wording import UNRELIABLE

CONVENTION = (
    "Work is done on the system, each direction with its own sign, and ΔF is F(end) - F(start) of "
    "the forward direction."
)


@dataclass(frozen=True)
class FreeEnergyResult:
    """`windows` has the figures of each window, and `work` its forward and reverse values in kT."""

    delta_f_kt: float
    stderr_kt: float
    reliable: bool
    delta_f: float
    stderr: float
    units: str
    estimator: str
    warnings: list[str]
    windows: list[dict[str, Any]]
    work: list[tuple[np.ndarray, np.ndarray | None]] = field(repr=False)


def free_energy(
    forward: Any,
    reverse: Any = None,
    *,
    units: str = "kT",
    temperature: float | None = None,
    column: str | None = None,
    decimal: str | None = None,
) -> FreeEnergyResult:
    """ΔF by Bennett's estimator or, with no `reverse`, by Jarzynski's. Rows are in order of time.

    Args:
        forward, reverse: An array or a file of work done on the system. For several windows, a list
            of them, or a pattern of files.
        units: kT, or kJ/mol or kcal/mol with a `temperature` in kelvin.
        column, decimal: Of a table, where it leaves them open.
    """
    if temperature is not None and not 0 < temperature < np.inf:
        raise InputError(f"temperature={temperature}: it should be above zero, in kelvin.")
    unit, firsts = thermal_energy(units, temperature), windows_of(forward)
    seconds = [None] * len(firsts) if reverse is None else windows_of(reverse)
    if len(firsts) != len(seconds):
        raise InputError(
            f"There are {len(firsts)} forward windows, and {len(seconds)} reverse ones."
        )
    notes: list[str] = []

    def read(given: Any, name: str) -> np.ndarray:
        values, said = read_work(given, name, column, decimal)
        notes.extend(said)
        return values / unit

    work = [
        (read(first, "forward"), None if second is None else read(second, "reverse"))
        for first, second in zip(firsts, seconds, strict=True)
    ]
    windows = [analyse(*each) for each in work]
    doubts = [
        UNRELIABLE + f"Window {number}: " * (len(windows) > 1) + doubt
        for number, window in enumerate(windows)
        for doubt in window.doubts
    ]
    total, error = sum(each.figures["delta_f_kt"] for each in windows), summed_error(windows)
    rows = [
        {k: str(v) for k, v in [("forward", first), ("reverse", second)] if hasattr(v, "suffix")}
        | window.figures
        | {"reliable": not window.doubts}
        for window, first, second in zip(windows, firsts, seconds, strict=True)
    ]
    estimator = "Jarzynski" if reverse is None else "Bennett"
    return FreeEnergyResult(
        total,
        error,
        not doubts,
        total * unit,
        error * unit,
        units,
        estimator,
        doubts + notes,
        rows,
        work,
    )
