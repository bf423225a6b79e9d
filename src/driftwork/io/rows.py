"""Splitting delimited text into rows and cells, a block at a time."""

import csv
import itertools
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, Any

import numpy as np
import polars as pl

from driftwork.core.errors import InputError
from driftwork.devices.memory import require_memory
from driftwork.io.names import line_numbers
from driftwork.io.text import TextFile

# Two delimiters that are no one character: any run of spaces and tabs, and none at all.
BLANKS, NONE = "blanks", "\n"
_MARKS = {BLANKS: " ", NONE: "\N{INFORMATION SEPARATOR ONE}"}
COMMENT_MARKS, PLUMED = ("#", "@"), "#! FIELDS"
_EXCEL_ERRORS = ["#N/A", "#DIV/0!", "#VALUE!", "#REF!", "#NAME?", "#NUM!", "#NULL!"]
# In characters. Later blocks are larger, which is faster, but stay a small share of the file.
_BLOCK = 2**20


@dataclass(frozen=True)
class Layout:
    """Where the table is in its file.

    Attributes:
        names: Of every column; "" for one that has none.
        start: The number of lines above the first row.
        header: The cells of a row that only repeats the header, as where files were joined.
        comments: Whether a line that starts with # or @ is a comment, and not a row.
        named_by: "header", "comment", or "" if the names are made up.
    """

    delimiter: str
    names: list[str]
    start: int
    header: list[str] | None
    comments: bool
    named_by: str
    notes: list[str]


@dataclass(frozen=True)
class Types:
    """Of each column, at least one of them numeric; and whether the decimal mark is the comma."""

    columns: list[Any]
    commas: bool


def split(lines: Iterable[str], delimiter: str, strict: bool = False) -> Iterator[list[str]]:
    """Each row's cells. A quote counts only at the start of a cell, as in a spreadsheet."""
    if delimiter == BLANKS:
        # R's write.table puts a backslash before a quote.
        lines = (line.replace("\t", " ").replace('\\"', '""').strip() + "\n" for line in lines)
    mark = _MARKS.get(delimiter, delimiter)
    return csv.reader(lines, delimiter=mark, skipinitialspace=delimiter != " ", strict=strict)


class RowBlocks:
    """Iterating gives the line of each row of a block, and their cells row after row.

    After that, `notes` name every line that was not a row by itself.
    """

    def __init__(self, file: TextFile, layout: Layout, keep_empty: bool) -> None:
        self.file, self.layout, self.keep_empty = file, layout, keep_empty
        self._named: dict[str, list[int]] = {}

    @property
    def notes(self) -> list[str]:
        return [text.format(line_numbers(lines)) for text, lines in self._named.items() if lines]

    def __iter__(self) -> Iterator[tuple[np.ndarray, Any]]:
        return self.blocks(lambda: None)

    def blocks(
        self, expected: Callable[[], Types | None]
    ) -> Iterator[tuple[np.ndarray, pl.Series | pl.DataFrame]]:
        """As iterating, but a regular block of the `expected` types comes parsed, as a frame."""
        self._named, done, size = {}, self.layout.start, 0
        with self.file.open() as file:
            next(itertools.islice(file, done, done), None)
            while block := _next_block(file, min(max(_BLOCK, size // 64), 8 * _BLOCK)):
                self.file.require_small(size := size + len(text := "".join(block)))
                cells: pl.Series | pl.DataFrame | None
                if (cells := self._parsed(block, text, expected())) is not None:
                    lines = done + 1 + np.arange(len(block))
                else:
                    lines, counts, cells = self._split(block, text, file, done)
                    lines, cells = self._rectangle(lines, counts, cells.str.strip_chars())
                done += len(block)
                if len(lines):
                    yield lines.astype(np.uint32), cells

    def _parsed(self, block: list[str], text: str, types: Types | None) -> pl.DataFrame | None:
        """polars is five times as fast, but is defined only where each line is one plain row."""
        delimiter, width = self.layout.delimiter, len(self.layout.names)
        mark = _MARKS.get(delimiter, delimiter)
        if (
            types is None
            or text.count(mark) != len(block) * (width - 1)
            or any(each in text for each in ("\0", "\ufeff", *COMMENT_MARKS, *"." * types.commas))
            or (delimiter == BLANKS and "\t" in text)
            or ('"' in text and not _quotes_only_enclose(pl.Series([text]), mark))
        ):
            return None
        try:
            frame = pl.read_csv(
                text.encode(),
                has_header=False,
                separator=mark,
                schema={str(i): each for i, each in enumerate(types.columns)},
                decimal_comma=types.commas,
            )
        except pl.exceptions.PolarsError:
            return None
        # A row with no number may be empty, or a repeat of the header.
        gaps = frame.select(pl.selectors.numeric().is_null()).to_numpy()
        odd = gaps.all(1).any() or (delimiter == BLANKS and any(frame.null_count().row(0)))
        return None if odd or len(frame) != len(block) else frame

    def _split(
        self, block: list[str], text: str, file: IO[str], done: int
    ) -> tuple[np.ndarray, np.ndarray, pl.Series]:
        """Each row's line and count of cells, and the cells. A quoted cell may extend the block."""
        if "\0" in text:
            block[:] = [line.replace("\0", "") for line in block]
        delimiter = self.layout.delimiter
        if (rows := _split_simple(pl.Series(block), delimiter, '"' in text)) is not None:
            return done + 1 + np.arange(len(rows)), rows.list.len().to_numpy(), rows.explode()

        def extended() -> Iterator[str]:
            for line in file:
                block.append(line)
                yield line

        lines, counts, cells, taken = [], [], [], 0
        reader = split(itertools.chain(block[:], extended()), delimiter)
        try:
            while taken < len(block):
                row, first, end = next(reader) or [""], done + taken + 1, reader.line_num  # type: ignore[attr-defined]
                if end > taken + 1 or row[-1].endswith("\n"):
                    # Only well-formed quotes may join lines: a stray one would swallow rows.
                    next(split(block[taken:end], delimiter, strict=True))
                    self._name("A cell in quotes runs over {}.", range(first, done + end + 1))
                lines.append(first)
                counts.append(len(row))
                cells += row
                taken = end
        except csv.Error as error:
            raise InputError(
                f"{self.file.path}, line {done + taken + 1} opens a quote that does not close at "
                "the end of its cell."
            ) from error
        return np.array(lines), np.array(counts), pl.Series(cells)

    def _rectangle(
        self, lines: np.ndarray, counts: np.ndarray, cells: pl.Series
    ) -> tuple[np.ndarray, pl.Series]:
        """Without the lines that are no rows, and with short rows filled up."""
        layout, width, counts = self.layout, len(self.layout.names), counts.astype(int)
        starts = np.cumsum(counts) - counts
        ends = np.maximum.reduceat((cells != "").to_numpy() * np.arange(1, len(cells) + 1), starts)
        extent, first = (ends - starts).clip(0), cells.gather(starts)
        # An empty line is a row only where there is one column.
        kept = (extent > 0) | (self.keep_empty & ((counts > 1) | (width == 1)))
        if self.keep_empty:
            self._name("Skipped empty lines ({}).", lines[~kept])
        if layout.comments:
            marked = (
                first.str.head(1).is_in(COMMENT_MARKS) & ~first.is_in(_EXCEL_ERRORS)
            ).to_numpy()
            self._name("Skipped comments ({}).", lines[marked])
            kept &= ~marked
            for i in np.flatnonzero(marked):
                fields = cells.slice(starts[i], counts[i]).to_list()
                if fields[:2] == PLUMED.split() and fields[2:] != layout.names:
                    raise InputError(f"{self.file.path}, line {lines[i]} names other fields.")
        if header := layout.header:
            last = cells.gather(starts + np.minimum(len(header), counts) - 1)
            for i in np.flatnonzero(
                (last == header[-1]).to_numpy() & kept & (extent == len(header))
            ):
                if cells.slice(starts[i], len(header)).to_list() == header:
                    self._name("Skipped repeats of the header ({}).", lines[i : i + 1])
                    kept[i] = False
        # Between blanks an empty cell leaves no trace, so a short row may be shifted.
        wrong = (extent > width) | ((extent > 0) & (extent < width) & (layout.delimiter == BLANKS))
        if len(bad := np.flatnonzero(wrong & kept)):
            raise InputError(
                f"{self.file.path}, line {lines[bad[0]]} has {extent[bad[0]]} cells, but the "
                f"table has {width} columns."
            )
        if kept.all() and (counts == width).all():
            return lines, cells
        require_memory(64 * int(kept.sum()) * width, f"The rows of {self.file.path}")
        place = np.arange(width)
        index = np.where(place < counts[kept, None], starts[kept, None] + place, len(cells))
        return lines[kept], cells.extend_constant("", 1).gather(index.ravel())

    def _name(self, note: str, lines: Iterable[int]) -> None:
        self._named.setdefault(note, []).extend(lines)


def _split_simple(lines: pl.Series, delimiter: str, quoted: bool) -> pl.Series | None:
    """As `split`, and several times as fast, unless some quotes do more than enclose a cell."""
    lines = lines.str.strip_chars(None if delimiter == BLANKS else "\n")
    if delimiter == BLANKS:
        lines, delimiter = lines.str.replace_all(r"[ \t]+", " "), " "
    if quoted:
        if not _quotes_only_enclose(lines, delimiter):
            return None
        lines = lines.str.replace_all('"', "", literal=True)
    return lines.str.split(delimiter)


def _quotes_only_enclose(text: pl.Series, delimiter: str) -> bool:
    """Whether each cell is bare, or in quotes that hold no quote, delimiter or end of a line."""
    ends = rf"\x{ord(delimiter):02x}\n"
    cell = f'(?:"[^"{ends}]*"|[^"{ends}]*)'
    return bool(text.str.contains(f"^{cell}(?:[{ends}]{cell})*$").all())


def _next_block(file: IO[str], size: int) -> list[str]:
    """Lines that end in one that is not empty, so that those at the end of a file are left out."""
    block = file.readlines(size)
    while block and block[-1] == "\n":
        if not (more := file.readlines(2**10)):
            return block[: max((i + 1 for i, line in enumerate(block) if line != "\n"), default=0)]
        block += more
    return block
