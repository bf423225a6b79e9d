"""The top of a text file, split by the delimiter that fits it best."""

import csv
import itertools
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from driftwork.core.errors import InputError
from driftwork.io.cells import Kind, parse
from driftwork.io.reading import Reading
from driftwork.io.rows import BLANKS, COMMENT_MARKS, NONE, split
from driftwork.io.text import TextFile

# The first of two that fit equally well is taken.
DELIMITERS = ("\t", ";", "|", ",", BLANKS, " ")
# So many lines are looked at, or fewer if they hold so many characters.
_LINES, _CHARACTERS, _LEAST_LINES = 600, 50_000, 8


@dataclass(frozen=True, eq=False)
class Row:
    """`line` and `end` are its first and last line."""

    line: int
    end: int
    cells: list[str]
    kinds: np.ndarray
    values: np.ndarray

    @cached_property
    def extent(self) -> int:
        """The place of its last cell that is not empty."""
        return int(np.flatnonzero(self.kinds != Kind.EMPTY)[-1]) + 1

    @property
    def numbers(self) -> np.ndarray:
        return self.values[self.kinds < Kind.INFINITE]

    @property
    def marked(self) -> bool:
        return self.cells[0].startswith(COMMENT_MARKS)


class Preview:
    """The top of a file, split by one delimiter.

    Attributes:
        rows: Those that hold anything.
        typical: The later half of those that are no comments, clear of any title.
        width, extent: Their usual count of cells, and the usual place of the last that is filled.
        even: The typical rows that have that width.
    """

    def __init__(self, lines: list[str], delimiter: str) -> None:
        self.lines, self.delimiter, found, done = lines, delimiter, [], 0
        marked = [line.lstrip().startswith(COMMENT_MARKS) for line in lines]
        # A quote in a comment must not run on into the next lines.
        reader = split(["\n" if m else ln for ln, m in zip(lines, marked, strict=True)], delimiter)
        for row in reader:
            row = next(split([lines[done]], delimiter)) if marked[done] else row
            if any(cells := [cell.strip() for cell in row]):
                found.append((done + 1, reader.line_num, cells))  # type: ignore[attr-defined]
            done = reader.line_num  # type: ignore[attr-defined]
        parsed = parse(pl.Series([c for *_, cells in found for c in cells], dtype=pl.String))
        ends = itertools.accumulate(len(cells) for *_, cells in found)
        self.rows = [
            Row(*row, parsed.kind[end - len(row[2]) : end], parsed.value[end - len(row[2]) : end])
            for row, end in zip(found, ends, strict=True)
        ]
        plain = [row for row in self.rows if not row.marked]
        plain = plain if len(plain) > 1 or any(len(r.numbers) for r in plain) else self.rows
        self.typical = plain[len(plain) // 2 :]
        self.width = _usual([len(row.cells) for row in self.typical])
        self.extent = _usual([row.extent for row in self.typical])
        self.even = [row for row in self.typical if len(row.cells) == self.width]

    @cached_property
    def splits_the_top(self) -> bool:
        """Whether the first row or a likely header is as wide as the rest, or rows are numbered."""
        top = [row for row in self.rows if not row.marked][:1]
        if self.delimiter not in (BLANKS, " ") or any(len(row.numbers) for row in self.even):
            top += [row for row in self.rows if not len(row.numbers)]
        steps = np.diff([row.values[0] for row in self.even if row.kinds[0] == Kind.WHOLE])
        return any(len(row.cells) == self.width for row in top) or (
            len(steps) > 1 and {*steps} == {1}
        )

    @cached_property
    def score(self) -> float:
        """Under the right delimiter rows are equally wide, and cells are numbers or plain text."""
        worth = 0.0
        for row in self.even:
            # Between single spaces, an empty cell is more often padding.
            empty = (row.kinds == Kind.EMPTY) & (self.delimiter == " ")
            texts = [row.cells[i] for i in np.flatnonzero((row.kinds == Kind.TEXT) | empty)]
            plain = sum(not re.search(r'[\t;|,"\n]', text) for text in texts)
            worth += (self.width - len(texts) + plain / 4) / self.width
        # The constant lets the widths decide where no cell is plain.
        return (worth + len(self.even) / 100) / len(self.typical)

    @cached_property
    def numeric(self) -> np.ndarray:
        """Whether each column holds more numbers than text."""
        kinds = np.stack([row.kinds for row in self.even])
        return (kinds <= Kind.INFINITE).sum(0) > (kinds == Kind.TEXT).sum(0)

    def count(self, row: Row, kinds: np.ndarray) -> int:
        """Of a row's cells that are marked by `kinds`, those in numeric columns."""
        return int((kinds[: self.width] & self.numeric[: len(row.cells)]).sum())

    def is_data(self, row: Row) -> bool:
        return (
            len(row.cells) > self.width / 2
            and self.count(row, (row.kinds <= Kind.INFINITE) | (row.kinds == Kind.MISSING)) > 0
            and not self.count(row, row.kinds == Kind.TEXT)
            and not (row.marked and len(row.cells) != self.width)
        )


def preview(file: TextFile, how: Reading) -> Preview:
    lines = _top(file)
    text, samples = "".join(lines), []
    if not text.strip(' \t\n,;|"'):
        raise InputError(f"{file.path} is empty.")
    for delimiter in (*DELIMITERS, NONE):
        if delimiter == NONE or (" " if delimiter == BLANKS else delimiter) in text:
            try:
                samples.append(Preview(lines, delimiter))
            except csv.Error:  # a cell too long, so this delimiter is not the one
                continue
    if not samples:
        raise InputError(f"{file.path} has a quote that never closes, or is no table.")
    best = max(samples, key=lambda each: (each.width > 1) * each.score * (1 + each.splits_the_top))
    if (single := samples[-1]).delimiter != NONE:
        return best
    if best.width == 1 or (not best.splits_the_top and single.score >= best.score):
        return best if best.delimiter == "," and how.decimal == "." else single
    commas = best.delimiter == "," and all(len(row.numbers) for row in single.typical)
    return single if commas and _are_decimals(file, best, how) else best


def _are_decimals(file: TextFile, pairs: Preview, how: Reading) -> bool:
    """Whether lines such as 25,38 hold one number each, and not two."""
    if how.decimal:
        return how.decimal == ","
    named = [row for row in pairs.rows if len(row.cells) == pairs.width and Kind.TEXT in row.kinds]
    # A header names two columns, unless it is spaced like "Mass, kg".
    if named and ", " not in pairs.lines[named[-1].line - 1]:
        return False
    ends = {row.cells[-1] if len(row.cells) > 1 else "" for row in pairs.rows if len(row.numbers)}
    if not named and any(re.fullmatch(r"0\d+|", end) for end in ends):
        return True
    if named or (len(ends) > 2 and len({*map(len, ends)}) == 1):
        option, row = how.option("decimal"), pairs.typical[0]
        raise InputError(
            f"{file.path}, line {row.line}: {','.join(row.cells)} could be two columns, or one "
            f"with a decimal comma. Name the decimal mark with {option}=. or {option}=,"
        )
    return False


def _top(file: TextFile) -> list[str]:
    lines, filled, size = [], 0, 0
    with file.open() as text:
        for line in text:
            lines.append(line.replace("\0", ""))
            if line.strip() and not line.startswith(COMMENT_MARKS):
                filled += 1
            size += len(line)
            if filled >= _LINES or size > _CHARACTERS * (1 if filled >= _LEAST_LINES else 400):
                break
    return lines


def _usual(values: list[int]) -> int:
    """The most common value; of several, the greatest."""
    return max(Counter(values).items(), key=lambda each: each[::-1], default=(1, 0))[0]
