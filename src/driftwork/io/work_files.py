"""Work values, from the user's files or arrays."""

import glob
import re
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from driftwork.core.errors import InputError
from driftwork.core.text import fold

_GAS_CONSTANT = {"kj/mol": 8.31446261815324e-3, "kcal/mol": 8.31446261815324e-3 / 4.184}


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


def read_work(
    given: Any, name: str, column: str | None, decimal: str | None
) -> tuple[np.ndarray, list[str]]:
    """The values in order, and notes. +inf is allowed: it is a switch that can never happen."""
    notes: list[str] = []
    if isinstance(given, Path):
        name = str(given)
        if not given.is_file():
            raise InputError(f"{given}: no such file.")
        given = (
            _array(given)
            if given.suffix.lower() == ".npy"
            else _text(given, column, decimal, notes)
        )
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


def _text(path: Path, column: str | None, decimal: str | None, notes: list[str]) -> np.ndarray:
    # A bare column of numbers is read twenty times as fast as a table.
    try:
        with warnings.catch_warnings(action="ignore"):
            bare = np.loadtxt(path, comments=None, ndmin=2)
        if bare.shape[1] == 1 and len(bare) and decimal != ",":
            return bare
    except ValueError:
        pass
    from driftwork.io.tables import read_table

    table = read_table(path, decimal, "" if not column or column.isdigit() else column, None, "")
    names = [*table.cells]
    likely = (
        names
        if len(names) == 1
        else [each for each in names if re.match(r"(w|work)\b", fold(each))]
    )
    if not column and len(likely) != 1:
        raise InputError(
            f"{path} has the columns {', '.join(names)}. Choose one with column=NAME or, if "
            "the commas are decimal marks, add decimal=,"
        )
    name = table.find(column, "column") if column else likely[0]
    if not column and re.match(r"(t|time|step|frame)\b", fold(name)):
        raise InputError(
            f"{path} has only the column {name!r}. If that is the work, add column={name}."
        )
    table.cells = cells = table.cells[[name]]
    endless = cells[name].str.fullmatch(r"\+?(inf|infinity|∞)", case=False)
    table.cells = cells[~endless]
    table.require_complete(False, "an editor")
    if name not in table.cells or (values := table.values(name)).dtype != float:
        raise InputError(f"Column {name!r} of {path} holds no numbers.")
    notes += [f"{path}: {each}" for each in table.notes if "read as data" not in each]
    return values.reindex(cells.index, fill_value=np.inf).to_numpy()
