"""The one reader of users' tables: their separator, header and rows."""

import csv
import io
import itertools
import re
from collections import Counter
from pathlib import Path
from typing import Any

import charset_normalizer
import clevercsv
import pandas as pd

from driftwork.core.errors import InputError
from driftwork.core.text import fold, respell
from driftwork.io.cells import MISSING, NUMBER, Table

MAX_BYTES = 500_000_000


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
    # The detector raises on a NUL, which says nothing in a table.
    lines = io.StringIO(text.replace("\0", ""), newline=None).readlines()
    # Detection is slow, so it sees some lines from the middle, clear of titles and footnotes.
    filled = [line for line in lines if line.strip()]
    middle = filled[len(filled) // 2 :][: max(3, 20_000 // (len(filled[-1]) if filled else 1))]
    dialect = clevercsv.Detector().detect("".join(middle[:50]), delimiters=list(",;\t| "))
    delimiter = dialect.delimiter if dialect and dialect.delimiter else ","
    if decimal == "," and all(
        re.fullmatch(NUMBER[","], line.strip().lower()) for line in middle[:50]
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
    if not all(re.fullmatch(NUMBER["."], cell.lower()) for cell in first):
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
    numeric = [any(re.fullmatch(each, respell(cell)) for each in NUMBER.values()) for cell in row]
    below = [cells for line, cells in rows.items() if line > start and cells != row]
    return any(numeric) and all(
        numeric[i] or cell.lower() in MISSING or any(cells[i : i + 1] == [cell] for cells in below)
        for i, cell in enumerate(row)
    )
