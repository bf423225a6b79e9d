"""The one reader of users' tables."""

import csv
import io
import itertools
import re
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import charset_normalizer
import clevercsv
import numpy as np
import pandas as pd

from driftwork.core.errors import InputError
from driftwork.core.text import find_column, fold, respell

MAX_BYTES = 500_000_000
_MISSING = ["", "na", "n/a", "nan", "null", "#n/a", "?", "-"]
_UNIT = r"^[$€£¥]\s*|\s*[%€]$"
# A number with "." or "," as its decimal mark, and any of the usual marks between thousands.
_NUMBER = {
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
            self.notes.append(f"Left out {len(lines)} rows with missing values (lines {shown}).")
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
            fits = {mark: text.str.fullmatch(pattern) for mark, pattern in _NUMBER.items()}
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
        point, comma = (sample.str.fullmatch(_NUMBER[mark]) for mark in ".,")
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


def read_text(path: Path) -> str:
    if not path.is_file():
        raise InputError(f"{path}: no such file.")
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is larger than the limit of {MAX_BYTES // 10**6} MB for text.")
    text = charset_normalizer.from_path(path).best()
    if text is None:
        raise InputError(f"{path} is not a text file. Save the table as CSV.")
    return str(text)


def read_table(
    path: Path,
    decimal: str | None = None,
    header_holds: str = "",
    headed: bool | None = None,
    group: str = "target",
) -> Table:
    """Read delimited text. `header_holds` names a column, to tell the header from a title.

    Unless `headed` says otherwise, a first row like the others is data, in columns x0, x1, ...
    """
    rows = _without_comments(_rows(path, read_text(path), decimal))
    if not rows:
        raise InputError(f"{path} is empty.")

    first = start = _header_line(rows, header_holds)
    header = [rows[start][0].removeprefix("# "), *rows[start][1:]]
    if headed is None:
        headed = header_holds in filter(None, header) or not _is_data(rows, start)
    if not headed:
        if group == "target":
            raise InputError(
                f"{path} needs a header: line {start} holds numbers, not column names."
            )
        header, start = [f"x{i}" for i in range(len(header))], start - 1
    body = {line: row for line, row in rows.items() if line > start and row != header}
    if not body:
        raise InputError(f"{path} has no rows below its header on line {start}.")
    for line, row in body.items():
        if len(row) > len(header):
            raise InputError(
                f"{path}, line {line} has {len(row)} cells, but the header has {len(header)}."
            )
    if twice := [name for name, count in Counter(header).items() if name and count > 1]:
        raise InputError(f"{path} has more than one column named {twice[0]!r}.")

    cells = pd.DataFrame(list(body.values()), index=list(body), dtype="str")
    cells = cells.reindex(columns=range(len(header))).fillna("").astype("str")
    named = cells.set_axis(header, axis=1).loc[:, [bool(name) for name in header]]
    table = Table(path, named, decimal, group)
    if any(line < first for line in rows):
        table.notes.append(f"Skipped the text above the table, which starts on line {first}.")
    if not headed:
        table.notes.append(
            f"Line {first} is read as data, so the columns are called x0, x1, ... "
            f"If it holds their names, add {group}.header=true."
        )
    for index, name in enumerate(header):
        if not name and (cells[index] != "").any():
            table.notes.append(f"Left out column {index + 1}, which has no name.")
    return table


def read_columns(path: Path) -> dict[str, list[Any]]:
    """A small table with no gaps, as floats or as text."""
    table = read_table(path, group="model")
    table.require_complete(False, "an editor")
    return {name: table.column(name, False).tolist() for name in table.cells}


def _rows(path: Path, text: str, decimal: str | None) -> dict[int, list[str]]:
    """The rows that hold anything, by line number, trimmed and without empty cells at the end."""
    lines = io.StringIO(text, newline=None).readlines()
    # Detection is slow, so it sees some lines from the middle, clear of titles and footnotes.
    filled = [line for line in lines if line.strip()]
    middle = filled[len(filled) // 2 :][: max(3, 20_000 // (len(filled[-1]) if filled else 1))]
    dialect = clevercsv.Detector().detect("".join(middle[:50]), delimiters=list(",;\t| "))
    delimiter = dialect.delimiter if dialect and dialect.delimiter else ","
    if decimal == "," and all(
        re.fullmatch(_NUMBER[","], line.strip().lower()) for line in middle[:50]
    ):
        delimiter = ";"
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    rows = {}
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                rows[reader.line_num] = cells
    except csv.Error as error:
        raise InputError(f"{path}, line {reader.line_num}: {error}.") from error
    return rows


def _without_comments(rows: dict[int, list[str]]) -> dict[int, list[str]]:
    """Above plain numbers, lines that start with # or @ are comments; the last may be a header."""
    marked = [*itertools.takewhile(lambda line: rows[line][0].startswith(("#", "@")), rows)]
    body = (
        {line: rows[line] for line in itertools.islice(rows, len(marked), None)} if marked else {}
    )
    first = next(iter(body.values()), [""])
    if not all(re.fullmatch(_NUMBER["."], cell.lower()) for cell in first):
        return rows
    last = rows[marked[-1]]
    names = last[1:] if last[0] == "#" and len(last) > len(first) else last
    return {marked[-1]: names, **body} if len(names) == len(first) and last[0][0] == "#" else body


def _header_line(rows: dict[int, list[str]], holds: str) -> int:
    """The first row as wide as the table, preferring one that names the expected column."""
    width = Counter(map(len, rows.values())).most_common(1)[0][0]
    wide = [line for line, row in rows.items() if len(row) >= width][:50]
    named = (line for line in list(rows)[:50] if holds and fold(holds) in map(fold, rows[line]))
    return min(named, key=lambda line: (line not in wide, line), default=wide[0])


def _is_data(rows: dict[int, list[str]], start: int) -> bool:
    """Whether a first row holds numbers, and otherwise only text that its columns hold too."""
    row = rows[start]
    filled = [cell for cell in row if cell]
    if len(filled) > 1 and filled == [str(i) for i in range(len(filled))]:
        return False
    numeric = [any(re.fullmatch(each, respell(cell)) for each in _NUMBER.values()) for cell in row]
    below = [cells for line, cells in rows.items() if line > start and cells != row]
    return any(numeric) and all(
        numeric[i] or cell.lower() in _MISSING or any(cells[i : i + 1] == [cell] for cells in below)
        for i, cell in enumerate(row)
    )


def _respelled(column: pd.Series) -> pd.Series:
    return column.map({value: respell(value) for value in column.unique()})


def _is_missing(column: pd.Series) -> pd.Series:
    return column.isin([value for value in column.unique() if value.lower() in _MISSING])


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
    return all(re.fullmatch(_NUMBER[","], cell) for cell in column) and any(
        "." in c for c in column
    )


def _parse(text: pd.Series, mark: str) -> pd.Series:
    digits = text.str.replace(rf"[^\de+\-{mark}]", "", regex=True).str.replace(",", ".")
    return pd.to_numeric(digits).astype(float)
