"""What each column of a table is, from the kinds of its cells."""

from collections.abc import Callable
from pathlib import Path

import numpy as np

from driftwork.core.errors import AmbiguousDecimal, InputError
from driftwork.io.cells import Cells, Kind
from driftwork.io.reading import Reading

# A column with this share of numbers is numeric, so that its other cells are mistakes.
_NUMERIC = 0.1


class Census:
    """Counts the cells of each kind in each column, and keeps the first of each for messages."""

    def __init__(self, path: Path, names: list[str], how: Reading, delimiter: str) -> None:
        self.path, self.names, self.how, self.delimiter = path, names, how, delimiter
        self.counts = np.zeros((len(names), len(Kind)), int)
        self.signed = np.zeros(len(names), int)
        self._first: dict[tuple[int, int | str], tuple[int, str]] = {}

    def add(self, lines: np.ndarray, cells: Cells, text: Callable[[int, int], str]) -> None:
        """`cells` are matrices, and `text` gives the one at a row and a column."""
        width, kind, signed = len(self.names), cells.kind, cells.signed
        bins = (kind + len(Kind) * np.arange(width)).ravel()
        counts = np.bincount(bins, minlength=self.counts.size).reshape(self.counts.shape)
        for column, each in np.argwhere((counts > 0) & (self.counts == 0)).tolist():
            row = int((kind[:, column] == each).argmax())
            self._first[column, each] = lines[row], text(row, column)
        self.counts += counts
        if signed.any():
            for column in np.flatnonzero(signed.any(0) & (self.signed == 0)).tolist():
                row = int(signed[:, column].argmax())
                self._first[column, "signed"] = lines[row], text(row, column)
            self.signed += signed.sum(0)

    @property
    def numbers(self) -> np.ndarray:
        return self.counts[:, : Kind.INFINITE].sum(1)

    @property
    def textual(self) -> np.ndarray:
        return self.numbers < _NUMERIC * (self.numbers + self.counts[:, Kind.TEXT])

    @property
    def commas(self) -> np.ndarray:
        """Whether each column's decimal mark is the comma, by its own cells and the delimiter."""
        if self.how.decimal:
            return np.full(len(self.names), self.how.decimal == ",")
        point, comma = self.counts[:, Kind.POINT], self.counts[:, Kind.COMMA]
        likely = (self.counts[:, Kind.COMMA_OR_THOUSANDS] > 0) & (self.delimiter != ",")
        return np.where(point == comma, likely, comma > point)

    def check(self, numeric: np.ndarray) -> list[str]:
        """Refuse a cell that does not fit its numeric column. Returns notes.

        Other columns never change what 1.250 or 1,250 means. They only show whether to ask.
        """
        commas, counts, notes = self.commas, self.counts * numeric[:, None], []
        shown = {False: bool(counts[:, Kind.POINT].any()), True: bool(counts[:, Kind.COMMA].any())}
        option = self.how.option("decimal")
        for column in np.flatnonzero(numeric).tolist():
            comma, own = bool(commas[column]), counts[column]
            if own[Kind.TEXT]:
                advice = " If they are categories, add data.categorical=[NAME]."
                raise self._error(
                    column,
                    Kind.TEXT,
                    "is not a number, unlike the rest of its column."
                    + advice * (self.how.group == "data" and not self.how.aligned),
                )
            if own[other := Kind.POINT if comma else Kind.COMMA]:
                mark = f"{option} says" if self.how.decimal else "the rest of its column has"
                raise self._error(column, other, f"has another decimal mark than {mark}.")
            if not (self.how.decimal or own[Kind.POINT] or own[Kind.COMMA]):
                either = Kind.COMMA_OR_THOUSANDS if own[Kind.COMMA_OR_THOUSANDS] else None
                if either and (
                    shown[not comma] or not shown[comma] or own[Kind.POINT_OR_THOUSANDS]
                ):
                    raise self._ambiguous(column, either, shown[True])
                if own[Kind.POINT_OR_THOUSANDS] and shown[True]:
                    raise self._ambiguous(column, Kind.POINT_OR_THOUSANDS, True)
            if 0 < self.signed[column] < own[: Kind.INFINITE].sum():
                raise self._error(column, "signed", "has a sign that others in its column lack.")
            if self.signed[column]:
                cell = self._first[column, "signed"][1]
                notes.append(f"Column {self.names[column]!r} is read without the sign in {cell!r}.")
        return notes

    def _ambiguous(self, column: int, kind: Kind, commas: bool) -> InputError:
        option = self.how.option("decimal")
        text = "could be a decimal or a number in the thousands. Name the decimal mark with "
        error = AmbiguousDecimal(*self._error(column, kind, f"{text}{option}=. or {option}=,").args)
        error.group, error.shown = self.how.group, ".,"[commas]
        return error

    def _error(self, column: int, kind: int | str, text: str) -> InputError:
        line, cell = self._first[column, kind]
        return InputError(
            f"{self.path}, line {line}, column {self.names[column]!r}: {cell[:80]!r} {text}"
        )
