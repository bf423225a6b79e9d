"""GROMACS's `dhdl.xvg`: the energy at other λ states of frames drawn at one."""

import itertools
import math
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from driftwork.core.errors import InputError
from driftwork.io.reading import Reading
from driftwork.io.records import numbered
from driftwork.io.suffixes import suffix_of
from driftwork.io.text import TextFile

Lambdas = tuple[float, ...]
_VALUES = r'(\([-+\d., ]+\)|[-+\d.]+) *"'
_HOW = Reading(group="", decimal=".", encoding="latin-1", codes=False)


@dataclass(frozen=True)
class Dhdl:
    """What the header of a file says.

    Attributes:
        start, width: Its count of lines, and the count of columns below it.
        state: The number of its own state; it is not written under replica exchange.
        foreign: By column, the λ at which it holds ΔH, in kJ/mol.
    """

    path: Path
    start: int
    width: int
    kelvin: float
    state: int | None
    lambdas: Lambdas
    foreign: dict[int, Lambdas] = field(compare=False)

    def __str__(self) -> str:
        values = ", ".join(f"{each:g}" for each in self.lambdas)
        return f"({values})" if len(self.lambdas) > 1 else values

    @property
    def place(self) -> Lambdas:
        """Orders the states of a leg."""
        return self.lambdas if self.state is None else (self.state,)

    def work_to(self, others: list["Dhdl"]) -> list[np.ndarray]:
        """H(other) - H(own) of each frame, for each of the other states."""
        from driftwork.io.rows import BLANKS, Layout
        from driftwork.io.tables import Table

        names = [f"x{self._column(each)}" for each in others]
        layout = Layout(BLANKS, numbered(self.width), self.start, None, True, "", [])
        records = Table(self.path, _HOW, layout).read([*dict.fromkeys(names)])
        places = [records.names.index(name) for name in names]
        values = np.concatenate([piece[:, places] for piece in records.pieces()])
        if len(bad := np.flatnonzero(np.isnan(values).any(1))):
            raise InputError(f"{self.path}, {records.where(bad)}: ΔH is NaN.")
        return [*np.ascontiguousarray(values.T)]

    def _column(self, other: "Dhdl") -> int:
        found = [column for column, lambdas in self.foreign.items() if lambdas == other.lambdas]
        if not found:
            raise InputError(
                f"{self.path} has no ΔH to λ = {other}, the state of {other.path}. Add the windows "
                "between them, or run with calc-lambda-neighbors = -1."
            )
        # λ is printed to four decimals, so two states may look alike.
        by_state = min(self.foreign) + (other.state or 0)
        return by_state if by_state in found else found[0]


def paired(firsts: list[Any], seconds: list[Any], leg: bool) -> list[tuple[Dhdl, Dhdl]]:
    """The two states of each window, or nothing if the files are not GROMACS's.

    For a `leg`, `firsts` are all its files, and each state is paired with the next.
    """
    given = [each for each in firsts + seconds if each is not None]
    files = [file for each in given if (file := _read_header(each))]
    if not files and not leg:
        return []
    if len(files) < len(given):
        odd = next(str(each) for each in given if not _read_header(each))[:200]
        raise InputError(
            f"{odd} is no dhdl.xvg with columns of ΔH. For other files, give forward= and reverse=."
        )
    if len(files) < 2 or not (leg or len(files) == 2 * len(firsts)):
        raise InputError(
            f"{files[0].path} holds ΔH to several states. Give the other state's file as reverse=, "
            "or those of all the states as windows=."
        )
    if leg:
        # A schedule may list one λ several times, and no work lies between such states.
        pairs = [
            (a, b)
            for a, b in itertools.pairwise(sorted(files, key=lambda each: each.place))
            if not (
                a.state is None
                and a.place == b.place
                and [*a.foreign.values()].count(a.lambdas) > 1
            )
        ] or [(files[0], files[1])]
    else:
        pairs = [*zip(files, files[len(firsts) :], strict=False)]
    for first, second in pairs:
        if first.place == second.place:
            raise InputError(
                f"{first.path} and {second.path} are of the same state. Give one file for each "
                "state of one leg."
            )
    return pairs


def temperature_of(pairs: list[tuple[Dhdl, Dhdl]], given: float | None) -> float:
    """In kelvin, once the files and the user agree on it."""
    first = pairs[0][0]
    for file in itertools.chain(*pairs):
        if not math.isclose(file.kelvin, given or first.kelvin, rel_tol=1e-4):
            other = f"temperature={given:g}" if given else f"{first.path} at {first.kelvin:g} K"
            raise InputError(f"{file.path} was run at {file.kelvin:g} K, but {other}.")
    return first.kelvin


def work_between(pairs: list[tuple[Dhdl, Dhdl]], kt: float) -> list[tuple[np.ndarray, Any]]:
    """Each window's forward and reverse work, in units of `kt`. A file is read once."""
    targets: dict[Dhdl, list[Dhdl]] = {}
    for first, second in pairs:
        targets.setdefault(first, []).append(second)
        targets.setdefault(second, []).append(first)
    work = {
        (file, other): values / kt
        for file, others in targets.items()
        for other, values in zip(others, file.work_to(others), strict=True)
    }
    return [(work[first, second], work[second, first]) for first, second in pairs]


def _read_header(path: object) -> Dhdl | None:
    """None for anything but an `.xvg` file with columns of ΔH."""
    if not isinstance(path, Path) or suffix_of(path) != ".xvg":
        return None
    with TextFile(path, _HOW).open() as file:
        top = "".join(itertools.takewhile(lambda line: line[0] in "#@\n", file))
    legends = re.findall(rf'(?m)^@ *s(\d+) +legend +"\\(?:xD\\f\{{\}}|8D\\4)H.* {_VALUES}', top)
    if not legends:
        return None
    subtitle = re.search(rf'(?m)^@ *subtitle +"T = ([\d.]+) \(K\)(?:(.*)= {_VALUES})?', top)
    slopes = re.findall(rf'(?m)^@ *s\d+ +legend +"dH/d.* {_VALUES}', top)
    if not subtitle or not (subtitle[3] or slopes) or "Thermodynamic state" in top:
        raise InputError(
            f"{path} is not of one temperature and one λ state, as with an expanded ensemble. "
            "Give a file for each state."
        )
    state = re.search(r"state (\d+)", subtitle[2] or "")
    return Dhdl(
        path,
        top.count("\n"),
        1 + len(re.findall(r"(?m)^@ *s\d+ +legend", top)),
        float(subtitle[1]),
        int(state[1]) if state else None,
        _lambdas(subtitle[3] or ",".join(slopes)),
        {int(number) + 1: _lambdas(values) for number, values in legends},
    )


def _lambdas(text: str) -> Lambdas:
    return tuple(map(float, text.strip("()").split(",")))
