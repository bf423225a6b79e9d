"""Finding the delimiter, the header and the first row of a table, from the top of its file."""

import csv
import itertools
import re
from collections import Counter
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import polars as pl

from driftwork.core.errors import InputError
from driftwork.core.text import fold
from driftwork.io.cells import Kind, parse
from driftwork.io.reading import Reading
from driftwork.io.records import numbered
from driftwork.io.rows import BLANKS, COMMENT_MARKS, NONE, Layout, split
from driftwork.io.text import TextFile

# The first of two that fit equally well is taken.
_DELIMITERS = ("\t", ";", "|", ",", BLANKS, " ")
# So many lines are looked at, or fewer if they hold so many characters.
_LINES, _CHARACTERS, _LEAST_LINES = 600, 50_000, 8
_PLUMED = "#! FIELDS"


@dataclass(frozen=True)
class _Row:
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


class _Sample:
    """The top of a file, split by one delimiter.

    Attributes:
        rows: Those that hold anything.
        typical: The later half of those that are no comments, clear of any title.
        width: Their usual count of cells.
    """

    def __init__(self, lines: list[str], delimiter: str) -> None:
        self.delimiter, found, done = delimiter, [], 0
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
            _Row(*row, parsed.kind[end - len(row[2]) : end], parsed.value[end - len(row[2]) : end])
            for row, end in zip(found, ends, strict=True)
        ]
        plain = [row for row in self.rows if not row.marked]
        plain = plain if len(plain) > 1 or any(len(r.numbers) for r in plain) else self.rows
        self.typical = plain[len(plain) // 2 :]
        self.width = _usual([len(row.cells) for row in self.typical])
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

    def count(self, row: _Row, kinds: np.ndarray) -> int:
        """Of a row's cells that are marked by `kinds`, those in numeric columns."""
        return int((kinds[: self.width] & self.numeric[: len(row.cells)]).sum())

    def is_data(self, row: _Row) -> bool:
        return (
            len(row.cells) > self.width / 2
            and self.count(row, row.kinds <= Kind.INFINITE) > 0
            and not self.count(row, row.kinds == Kind.TEXT)
            and not (row.marked and len(row.cells) != self.width)
        )


def find_layout(file: TextFile, how: Reading) -> Layout:
    lines = _top(file)
    sample = _best_sample(file, lines, how)
    rows, path, width = sample.rows, file.path, sample.width
    place = next((i for i, row in enumerate(rows) if sample.is_data(row)), None)
    above, first = rows[:place], rows[place or 0]
    extent = _usual([row.extent for row in sample.typical])
    header = _header(sample, above, extent, how)
    names, named_by, notes = [], "header", []
    if how.header is False:
        header, first = None, (header if header and place is None else first)
    elif header:
        names = [header.cells[0].removeprefix("# "), *header.cells[1 : max(header.extent, extent)]]
    elif above and _lacks_a_name(sample, above[-1], first):
        header, names = above[-1], ["", *above[-1].cells]
    elif _is_numeric_header(sample, first, how):
        header, names = first, first.cells[: max(first.extent, extent)]
    elif above and _is_too_short(sample, above[-1], first):
        raise InputError(
            f"{path}, line {above[-1].line} has {len(above[-1].cells)} cells, but the rows below "
            f"it have {width}. If it is a title, add {how.option('header')}=false."
        )
    elif above and (names := _names_in_comments(lines, above, sample)):
        named_by = "header" if any(line.startswith(_PLUMED) for line in lines) else "comment"
    elif how.header or _has_a_heading(sample, first):
        header, names = first, first.cells[: max(first.extent, extent)]

    top = header or first
    if any(row.line < top.line for row in rows[: -1 if named_by == "comment" else None]):
        notes.append(f"Skipped the text above the table, which starts on line {top.line}.")
    if not names:
        names, named_by = numbered(min(width, max(row.extent for row in sample.even))), ""
        if how.header is None:
            notes.append(
                f"Line {first.line} is read as data, so the columns are called x0, x1, ... "
                f"If it holds their names, add {how.option('header')}=true."
            )
    elif header and len(header.numbers) and how.header is None:
        notes.append(
            f"Line {header.line} is read as the names of the columns. If it is data, add "
            f"{how.option('header')}=false."
        )
    numbered(len(names))
    if twice := [name for name, count in Counter(names).items() if name and count > 1]:
        raise InputError(f"{path} has more than one column named {twice[0]!r}.")
    repeat = header.cells[: header.extent] if header and Kind.TEXT in header.kinds else None
    start = header.end if header else first.line - 1
    return Layout(sample.delimiter, names, start, repeat, bool(sample.numeric[0]), named_by, notes)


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


def _best_sample(file: TextFile, lines: list[str], how: Reading) -> _Sample:
    text, samples = "".join(lines), []
    if not text.strip(' \t\n,;|"'):
        raise InputError(f"{file.path} is empty.")
    for delimiter in (*_DELIMITERS, NONE):
        if delimiter == NONE or (" " if delimiter == BLANKS else delimiter) in text:
            try:
                samples.append(_Sample(lines, delimiter))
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


def _are_decimals(file: TextFile, pairs: _Sample, how: Reading) -> bool:
    """Whether lines such as 25,38 hold one number each, and not two."""
    if how.decimal:
        return how.decimal == ","
    if any(len(row.cells) == pairs.width and Kind.TEXT in row.kinds for row in pairs.rows):
        return False
    ends = {row.cells[-1] if len(row.cells) > 1 else "" for row in pairs.rows if len(row.numbers)}
    if any(re.fullmatch(r"0\d+|", end) for end in ends):
        return True
    if len(ends) > 2 and len({*map(len, ends)}) == 1:
        option, row = how.option("decimal"), pairs.typical[0]
        raise InputError(
            f"{file.path}, line {row.line}: {','.join(row.cells)} could be two columns, or one "
            f"with a decimal comma. Name the decimal mark with {option}=. or {option}=,"
        )
    return False


def _header(sample: _Sample, above: list[_Row], extent: int, how: Reading) -> _Row | None:
    """Of the rows above the data, the one that spans the columns best."""
    numeric, expected = sample.numeric.any(), {*map(fold, how.conditions + (how.only or []))}
    # Under a title, a table starts after an empty line.
    gaps = [b.line for a, b in itertools.pairwise(above) if b.line > a.end + 1 and numeric]
    filled = any(row.extent == sample.width for row in sample.even)

    def spans(row: _Row) -> bool:
        if row.marked and (numeric or sample.delimiter == BLANKS):
            return False
        if sample.delimiter in (BLANKS, " "):
            return len(row.cells) == sample.width
        if len(row.cells) == sample.width - 1 and filled:
            return False
        return len(row.cells) >= extent and row.extent >= min(extent, 2)

    def merit(row: _Row) -> tuple[int, ...]:
        return (
            not expected.isdisjoint(map(fold, row.cells)),
            min(row.extent, extent),
            row.extent <= sample.width,
            -sample.count(row, row.kinds != Kind.TEXT),
            sum(gap <= row.line for gap in gaps),
            -row.line,
        )

    return max(filter(spans, above), key=merit, default=None)


def _is_numeric_header(sample: _Sample, row: _Row, how: Reading) -> bool:
    """Whether a row of numbers names the columns: 0, 1, 2 as pandas does, or years."""
    below = [each for each in sample.rows if each.line > row.line]
    numbers, names = row.numbers, [cell for cell in row.cells if cell]
    if len(names) > 1 and names in ([str(i) for i in range(len(names))], how.only):
        return True
    if not below or not (np.diff(numbers) > 0).all():
        return False
    if not row.cells[0] and all(each.cells[0] for each in below):
        return True
    whole = (row.kinds == Kind.WHOLE).sum() == len(numbers) and (len(numbers) > 1 or names == ["0"])
    return whole and not any(re.fullmatch(r"-?\d+", cell) for each in below for cell in each.cells)


def _has_a_heading(sample: _Sample, row: _Row) -> bool:
    """Whether a row with numbers has text that its column lacks, as in country,2019,2020."""
    below = [each.cells for each in sample.rows if each.line > row.line]
    new = any(
        all(cells[i : i + 1] != [row.cells[i]] for cells in below)
        for i in np.flatnonzero(row.kinds == Kind.TEXT)
    )
    rising = len(row.numbers) > 2 and (np.diff(row.numbers) > 0).all()
    return new and bool(rising or not (row.numbers % 1).any())


def _lacks_a_name(sample: _Sample, row: _Row, first: _Row) -> bool:
    """Whether a row is a header with no cell above the names of the rows, as R writes it."""
    ids = [each for each in sample.rows if each.line >= first.line and not each.marked]
    return (
        not row.marked
        and len(row.cells) == sample.width - 1
        and len({each.cells[0] for each in ids}) == len(ids)
        and all(each.kinds[0] in (Kind.WHOLE, Kind.TEXT) for each in ids)
    )


def _is_too_short(sample: _Sample, row: _Row, first: _Row) -> bool:
    """Whether a row is more like a header that does not fit than like a title."""
    short = sample.width - len(row.cells)
    near = short == 1 or (short > 0 and sample.delimiter != BLANKS)
    return near and not row.marked and row.extent > 1 and row.end + 1 == first.line


def _names_in_comments(lines: list[str], above: list[_Row], sample: _Sample) -> list[str]:
    """PLUMED's fields, or the last comment if it has a word for each column, as from NumPy."""
    for row in above:
        if (line := lines[row.line - 1]).startswith(_PLUMED):
            return line.removeprefix(_PLUMED).split()
    line = lines[above[-1].line - 1].strip()
    if not line.startswith("#") or len(above[-1].numbers) > sample.width / 2:
        return []
    for delimiter in _DELIMITERS:
        names = [cell.strip() for cell in next(split([line.removeprefix("# ")], delimiter))]
        if len(names) == sample.width and (len(names) > 1 or delimiter == BLANKS):
            return names
    return []


def _usual(values: list[int]) -> int:
    """The most common value; of several, the greatest."""
    return max(Counter(values).items(), key=lambda each: each[::-1], default=(1, 0))[0]
