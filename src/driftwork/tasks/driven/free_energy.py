"""`driftwork.free_energy`: from work values to a free energy, with no run folder."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from driftwork.core.errors import InputError
from driftwork.io import gromacs
from driftwork.io.reading import Reading
from driftwork.io.work_files import read_work, thermal_energy, windows_of
from driftwork.metrics.work import analyse, summed_error
from driftwork.tasks.wording import UNRELIABLE

CONVENTION = (
    "Work is done on the system, each direction with its own sign, and ΔF is F(end) - F(start) of "
    "the forward direction."
)


@dataclass(frozen=True)
class FreeEnergyResult:
    """`windows` has the metrics of each window, and `work` its forward and reverse values in kT."""

    delta_f_kt: float
    stderr_kt: float
    reliable: bool
    delta_f: float
    stderr: float
    units: str
    temperature: float | None
    estimator: str
    warnings: list[str]
    windows: list[dict[str, Any]]
    work: list[tuple[np.ndarray, np.ndarray | None]] = field(repr=False)


def free_energy(
    forward: Any = None,
    reverse: Any = None,
    *,
    windows: Any = None,
    units: str | None = None,
    temperature: float | None = None,
    column: str | None = None,
    decimal: str | None = None,
    header: bool | None = None,
    encoding: str | None = None,
) -> FreeEnergyResult:
    """ΔF by Bennett's estimator or, with no `reverse`, by Jarzynski's. Rows are in order of time.

    In kT, with M = log(n_forward / n_reverse), Bennett's (1976) ΔF solves
    Σ σ(ΔF - M - W_forward) = Σ σ(M - ΔF - W_reverse), and Jarzynski's (1997) is -log mean exp(-W).
    The errors allow for the rows' autocorrelation.

    Args:
        forward, reverse: An array or a file of work done on the system. For several windows, a list
            of them, or a pattern of files. GROMACS's `dhdl.xvg` of two states may be given as is.
        windows: In their place, the `dhdl.xvg` of every state of a leg, in any order.
        units: kT, the default, or kJ/mol or kcal/mol with a `temperature` in kelvin. GROMACS's
            files name their own, and then these are the units of the result.
        column, decimal, header, encoding: Of a table, where it leaves them open.
    """
    if temperature is not None and not 0 < temperature < np.inf:
        raise InputError(f"temperature={temperature}: it should be above zero, in kelvin.")
    if (forward is None) == (windows is None) or (forward is None and reverse is not None):
        raise InputError("Give forward=, with or without reverse=; or else windows=.")
    firsts = windows_of(windows if forward is None else forward)
    seconds = [None] * len(firsts) if reverse is None else windows_of(reverse)
    if len(firsts) != len(seconds):
        raise InputError(
            f"There are {len(firsts)} forward windows, and {len(seconds)} reverse ones."
        )
    notes: list[str] = []
    is_table = column and windows is None
    if not is_table and (pairs := gromacs.paired(firsts, seconds, windows is not None)):
        temperature, units = gromacs.temperature_of(pairs, temperature), units or "kJ/mol"
        firsts, seconds = ([pair[side].path for pair in pairs] for side in (0, 1))
        unit = 1.0 if units.lower() == "kt" else thermal_energy(units, temperature)
        work = gromacs.work_between(pairs, thermal_energy("kJ/mol", temperature))
        notes.append(
            f"From the headers: λ = {pairs[0][0]} to {pairs[-1][1]}, at {temperature:g} K."
        )
    else:
        unit = thermal_energy(units := units or "kT", temperature)
        how = Reading(group="", decimal=decimal, header=header, encoding=encoding, codes=False)
        how = replace(how, conditions=[column] if column else [])

        def read(given: Any, name: str) -> np.ndarray:
            values, said = read_work(given, name, how)
            notes.extend(said)
            return values / unit

        work = [
            (read(first, "forward"), None if second is None else read(second, "reverse"))
            for first, second in zip(firsts, seconds, strict=True)
        ]
    windows = [analyse(*each) for each in work]
    warnings = [
        UNRELIABLE + f"Window {number}: " * (len(windows) > 1) + warning
        for number, window in enumerate(windows)
        for warning in window.warnings
    ]
    total, error = sum(each.metrics["delta_f_kt"] for each in windows), summed_error(windows)
    rows = [
        {k: str(v) for k, v in [("forward", first), ("reverse", second)] if hasattr(v, "suffix")}
        | window.metrics
        | {"reliable": not window.warnings}
        for window, first, second in zip(windows, firsts, seconds, strict=True)
    ]
    estimator = "Jarzynski" if seconds[0] is None else "Bennett"
    return FreeEnergyResult(
        total,
        error,
        not warnings,
        total * unit,
        error * unit,
        units,
        temperature,
        estimator,
        warnings + notes,
        rows,
        work,
    )
