"""Work values, from the user's files or arrays."""

import glob
import re
from pathlib import Path
from typing import Any

import numpy as np

from driftwork.core.errors import InputError
from driftwork.io.names import find_column, fold
from driftwork.io.reading import Reading

_GAS_CONSTANT = {"kj/mol": 8.31446261815324e-3, "kcal/mol": 8.31446261815324e-3 / 4.184}
_CLOCK, _WORK = r"(t|time|step|frame)\b", r"(w|work)\b|\S+\.work$"


def thermal_energy(units: str, temperature: float | None) -> float:
    """kT in the given units."""
    plain = units.lower().replace(" ", "")
    if plain in ("kt", "kbt") and temperature is None:
        return 1.0
    if plain not in _GAS_CONSTANT:
        given = "temperature= needs" if plain in ("kt", "kbt") else f"units={units}: choose kT,"
        raise InputError(f"{given} units=kJ/mol or units=kcal/mol.")
    if temperature is None:
        raise InputError(f"units={units} needs temperature=, in kelvin.")
    return _GAS_CONSTANT[plain] * temperature


def windows_of(given: Any) -> list[Any]:
    """One file or array, a list of them, or a pattern, whose files go in numerical order."""
    if isinstance(given, str | Path):
        path = Path(given).expanduser()
        found = [] if path.exists() else glob.glob(str(path))  # noqa: PTH207
        order = {
            f: [float(p) if i % 2 else p for i, p in enumerate(re.split(r"(\d+(?:\.\d+)?)", f))]
            for f in found
        }
        return [*map(Path, sorted(found, key=order.__getitem__))] or [path]
    if (
        isinstance(given, list | tuple)
        and given
        and (isinstance(given[0], str | Path) or np.ndim(given[0]))
    ):
        return [each for part in given for each in windows_of(part)]
    return [given]


def read_work(given: Any, name: str, how: Reading) -> tuple[np.ndarray, list[str]]:
    """The values in order, and notes. +inf is allowed: it is a switch that can never happen."""
    notes: list[str] = []
    if isinstance(given, Path):
        name = str(given)
        if not given.is_file():
            raise InputError(f"{given}: no such file.")
        given = _array(given) if given.suffix.lower() == ".npy" else _text(given, how, notes)
    try:
        values = np.asarray(given.detach().cpu() if hasattr(given, "detach") else given)
        values = values.astype(float, casting="same_kind", copy=not values.flags.writeable)
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must hold real numbers.") from error
    if values.squeeze().ndim != 1:
        raise InputError(
            f"{name} must be one column of two values or more, but has the shape {values.shape}."
        )
    if not (least := (values := values.ravel()).min()) > -np.inf:
        bad = np.flatnonzero(~(values > -np.inf))
        raise InputError(
            f"{name} has NaN or -inf in {len(bad)} places, first as value {bad[0] + 1}."
        )
    if least == np.inf:
        raise InputError(f"{name} has no finite value.")
    return values, notes


def _array(path: Path) -> Any:
    try:
        return np.load(path, allow_pickle=False)
    except (ValueError, EOFError) as error:
        raise InputError(f"{path} is damaged, or holds Python objects.") from error


def _text(path: Path, how: Reading, notes: list[str]) -> np.ndarray:
    """`how.conditions` holds the column that the user named, if any."""
    from driftwork.io.tables import Table

    table = Table(path, how)
    name = _work_column(path, table.names, table.layout.named_by, how.conditions)
    records = table.read([name])
    if name in records.levels:
        raise InputError(f"Column {name!r} of {path} holds no numbers.")
    place = records.names.index(name)
    values = np.concatenate([piece[:, place] for piece in records.pieces()])
    if len(bad := np.flatnonzero(np.isnan(values))):
        raise InputError(f"{path}, {records.where(bad)}: the work is missing, or NaN.")
    notes += [f"{path}: {each}" for each in records.notes if "read as data" not in each]
    return values


def _work_column(path: Path, names: list[str], named_by: str, asked: list[str]) -> str:
    places = [f"x{i}" for i in range(len(names))]
    if asked:
        by_place = asked[0] in places and asked[0] not in names
        return names[find_column(places if by_place else names, asked[0], f"column: {path}")]
    clocks = [name for name in names if re.match(_CLOCK, fold(name))]
    if len(names) == 1 and clocks and named_by == "header":
        raise InputError(
            f"{path} has only the column {names[0]!r}. If that is the work, add column={names[0]}."
        )
    likely = names if len(names) == 1 else [n for n in names if re.match(_WORK, fold(n))]
    # A comment such as "# work values" may have a word for each column by chance.
    if len(names) > 1 and named_by == "comment" and names[0] not in clocks:
        names, likely = places, []
    if len(likely) != 1:
        raise InputError(
            f"{path} has the columns {', '.join(names)}. Choose one with column=NAME or, if "
            "the commas are decimal marks, add decimal=,"
        )
    return likely[0]
