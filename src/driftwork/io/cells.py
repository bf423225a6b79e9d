"""The cells of a user's table, and what they mean: numbers, text, or nothing."""

import re
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd

from driftwork.core.errors import InputError
from driftwork.core.text import counted, find_column, respell

MISSING = ["", "na", "n/a", "nan", "null", "#n/a", "?", "-"]
_UNIT = r"^[$€£¥]\s*|\s*[%€]$"
# A number with "." or "," as its decimal mark, and any of the usual marks between thousands.
NUMBER = {
    mark: rf"[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:e[-+]?\d+)?"
    for mark, group in (".,", ",.")
}


@dataclass
class Table:
    """Cells as trimmed text, indexed by their line in the file.

    Attributes:
        decimal: The decimal mark, if the user named it; otherwise the cells must show it.
        group: The config group whose options the messages name.
        notes: What was left out or assumed, for the run to report.
    """

    path: Path
    cells: pd.DataFrame
    decimal: str | None
    group: str
    notes: list[str] = field(default_factory=list)

    def find(self, name: str, option: str) -> str:
        """The column called `name`, in any letter case."""
        names = list(self.cells.columns)
        return names[find_column(names, name, f"{option}: {self.path}")]

    def leave_out(self, names: list[str]) -> None:
        self.cells = self.cells.drop(columns=names)

    def require_complete(self, drop: bool, option: str) -> None:
        """Refuse rows with missing cells, or drop them and say so."""
        absent = pd.DataFrame({name: _is_missing(column) for name, column in self.cells.items()})
        for name in absent.columns[absent.all()]:
            self.notes.append(f"Left out column {name!r}, which is empty.")
            self.leave_out([name])
            del absent[name]
        lines = absent.index[absent.any(axis=1)]
        if len(lines) and (not drop or len(lines) == len(absent)):
            name = str(absent.loc[lines[0]].idxmax())
            raise InputError(
                f"{self._where(lines[0], name)} is missing; {len(lines)} of {len(absent)} rows "
                f"have a missing value (NaN). Fill them in, or leave those rows out with {option}."
            )
        if len(lines):
            shown = ", ".join(map(str, lines[:10])) + (", ..." if len(lines) > 10 else "")
            self.notes.append(
                f"Left out {counted(len(lines), 'row')} with missing values (lines {shown})."
            )
            self.cells = self.cells.drop(index=lines)

    def column(self, name: str, as_text: bool) -> pd.Series:
        """A column as floats or as it is written, with NaN where a cell is missing."""
        cells = self.cells[name]
        as_text = as_text or _are_codes(cells.head(1000))
        if not as_text and np.isfinite(plain := _floats(cells)).all() and self._is_plain(cells):
            return plain
        # Among two-letter codes, NA is one of them.
        letters = (cells.str.fullmatch("[A-Z]{2}") | (cells == "")).all() and (cells != "NA").any()
        filled = cells[(cells != "") if letters else ~_is_missing(cells)]
        if not as_text and len(filled) and filled.head(1000).str.contains(_UNIT).all():
            bare = self._values(name, filled.str.replace(_UNIT, "", regex=True))
            if bare.dtype == float:
                self.notes.append(
                    f"Column {name!r} is read without the sign in {filled.iloc[0]!r}."
                )
                return bare.reindex(cells.index)
        values = filled if as_text or filled.empty else self._values(name, filled)
        return (values if values.dtype == float else filled).reindex(cells.index)

    def values(self, name: str) -> pd.Series:
        """A column as floats or, if it holds no numbers, as lower-case text."""
        return self._values(name, self.cells[name])

    def _is_plain(self, column: pd.Series) -> bool:
        return self.decimal != "," and not _only_thousands(column)

    def _values(self, name: str, column: pd.Series) -> pd.Series:
        numbers = _floats(column)
        if numbers.isna().any() or not self._is_plain(column):
            text = _respelled(column)
            fits = {mark: text.str.fullmatch(pattern) for mark, pattern in NUMBER.items()}
            if (fits["."] | fits[","]).mean() < 0.1:
                return text.str.rstrip(".")
            mark = self.decimal or self._decimal_mark(name, text, fits)
            numbers = _parse(text.where(fits[mark]), mark)
        if not (finite := np.isfinite(numbers)).all():
            line = numbers.index[~finite][0]
            raise InputError(
                f"{self._where(line, name)} is not a finite number, unlike the rest of its column."
            )
        return numbers

    def _decimal_mark(self, name: str, text: pd.Series, fits: dict[str, pd.Series]) -> str:
        """The mark that this column shows or, failing that, the one that the whole table shows."""
        if fits["."].sum() != fits[","].sum():
            return max(fits, key=lambda mark: fits[mark].sum())
        unclear = text[fits["."] & text.str.contains("[.,]")]
        if unclear.empty:
            return "."
        sample = _respelled(self.cells.head(1000).stack())
        point, comma = (sample.str.fullmatch(NUMBER[mark]) for mark in ".,")
        if (comma & ~point).any() != (point & ~comma).any():
            return "," if (comma & ~point).any() else "."
        if not unclear.str.contains(",").any():
            return "."
        option = f"{self.group}.decimal".lstrip(".")
        raise InputError(
            f"{self._where(unclear.index[0], name)} could be a decimal or a number in the "
            f"thousands. Name the decimal mark with {option}=. or {option}=,"
        )

    def _where(self, line: object, name: str) -> str:
        return f"{self.path}, line {line}, column {name!r}: {self.cells[name].loc[line]!r}"


def _respelled(column: pd.Series) -> pd.Series:
    return column.map({value: respell(value) for value in column.unique()})


def _is_missing(column: pd.Series) -> pd.Series:
    return column.isin([value for value in column.unique() if value.lower() in MISSING])


def _are_codes(cells: pd.Series) -> bool:
    """Digits that are no quantity: dates like 20240131, and postcodes that keep a leading zero."""
    filled = cells[cells != ""]
    if filled.empty or not filled.str.fullmatch(r"\d{4,}").all() or filled.str.len().nunique() > 1:
        return False
    padded = filled.str.startswith("0").any() and filled.nunique() <= 200
    return bool(padded or filled.str.fullmatch(r"(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d").all())


def _floats(column: pd.Series) -> pd.Series:
    return pd.to_numeric(column, errors="coerce").astype(float)


def _only_thousands(column: pd.Series) -> bool:
    """Whether every point in the column could stand between thousands, as in 1.250."""
    return all(re.fullmatch(NUMBER[","], cell) for cell in column) and any("." in c for c in column)


def _parse(text: pd.Series, mark: str) -> pd.Series:
    digits = text.str.replace(rf"[^\de+\-{mark}]", "", regex=True).str.replace(",", ".")
    return pd.to_numeric(digits).astype(float)
