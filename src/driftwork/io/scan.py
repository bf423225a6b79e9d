"""One pass over the rows of a text table."""

import numpy as np
import polars as pl

from driftwork.core.errors import InputError
from driftwork.io.cells import Cells, Kind, parse
from driftwork.io.census import Census
from driftwork.io.levels import Spellings
from driftwork.io.packed import Packed
from driftwork.io.reading import Reading
from driftwork.io.rows import RowBlocks, Types
from driftwork.io.totals import Totals

# In a wider table, polars spends more on each column of a block than on its cells.
_WIDEST_TYPED = 2000


class Scan:
    """Converts the `used` columns by a plan, and counts what they hold.

    A plan has two rows: whether each used column is text, and whether it has decimal commas.

    Args:
        text: The columns that are text whatever they hold. Columns of codes are added to it.
        plan: If empty, the one that the first block suggests.

    Attributes:
        values: Of all the columns that have a name; text as the codes of its `spellings`.
        unnamed: The places of the columns that hold anything, but have no name.
    """

    def __init__(
        self, rows: RowBlocks, how: Reading, used: list[str], text: np.ndarray, plan: np.ndarray
    ) -> None:
        layout, path = rows.layout, rows.file.path
        in_file = {name: i for i, name in enumerate(layout.names)}
        in_records = {name: i for i, name in enumerate(filter(None, layout.names))}
        self._places, self._width = [in_file[name] for name in used], len(layout.names)
        self._how, self._text, self.followed = how, text, plan
        self.census, self.totals = Census(path, used, how, layout.delimiter), Totals(len(used))
        self.values, lines = Packed(len(in_records)), []
        self.spellings: dict[str, Spellings] = {}
        self.unnamed: set[int] = set()
        slots = [in_records[name] for name in used]
        unnamed = {i for i, name in enumerate(layout.names) if not name}
        for numbers, cells in rows.blocks(self._types):
            self.unnamed |= {i for i in unnamed - self.unnamed if (self._at(cells, i) != "").any()}
            if isinstance(cells, pl.DataFrame):
                value = self._of_frame(numbers, cells)
            else:
                value = self._of_cells(numbers, cells)
            self.totals.add(value)
            for i in np.flatnonzero(self.followed[0]).tolist():
                spellings = self.spellings.setdefault(used[i], Spellings())
                value[:, i] = spellings.add(self._at(cells, self._places[i]))
            if len(used) < len(in_records):
                value, found = np.zeros((len(value), len(in_records))), value
                value[:, slots] = found
            self.values.append(value)
            lines.append(numbers)
        if not lines:
            raise InputError(f"{path} has no rows below its header on line {layout.start}.")
        self.lines = np.concatenate(lines)

    def plan(self) -> np.ndarray:
        """The one that all the cells so far suggest."""
        text = self._text | self.census.textual
        return np.stack([text, self.census.commas & ~text])

    def _at(self, cells: pl.Series | pl.DataFrame, place: int) -> pl.Series:
        if isinstance(cells, pl.DataFrame):
            return cells.to_series(place).fill_null("").str.strip_chars()
        return cells.gather_every(self._width, place)

    def _of_cells(self, lines: np.ndarray, cells: pl.Series) -> np.ndarray:
        count = len(self._places)
        if count < self._width or self._places != sorted(self._places):
            index = self._width * np.arange(len(lines))[:, None] + self._places
            cells = cells.gather(index.ravel())
        found = Cells(*(each.reshape(-1, count) for each in vars(parse(cells)).values()))
        self.census.add(lines, found, lambda row, i: cells[row * count + i])
        if not self.followed.size:
            if self._how.codes and not self._how.aligned:
                self._text |= _codes(cells, found.kind)
            self.followed = self.plan()
        thousands = np.where(self.followed[1], Kind.POINT_OR_THOUSANDS, Kind.COMMA_OR_THOUSANDS)
        grouped = found.kind == thousands
        found.value[grouped] = np.rint(1000 * found.value[grouped])
        return found.value

    def _types(self) -> Types | None:
        """A column is taken for decimals once its own cells have shown their mark."""
        if not len(self.values) or self._width > _WIDEST_TYPED or self.followed[0].all():
            return None
        (text, commas), counts = self.followed, self.census.counts
        shown = np.where(commas, counts[:, Kind.COMMA], counts[:, Kind.POINT]) > 0
        decimal = ~text & (shown | bool(self._how.decimal))
        if len({*commas[decimal]}) > 1:
            return None
        columns: list[type[pl.DataType]] = [pl.String] * self._width
        for i in np.flatnonzero(~text):
            columns[self._places[i]] = pl.Float64 if decimal[i] else pl.Int64
        return Types(columns, bool(commas[decimal].any()))

    def _of_frame(self, lines: np.ndarray, frame: pl.DataFrame) -> np.ndarray:
        text = self.followed[0]
        value = np.empty((len(lines), len(text)), order="F")
        numeric = [str(self._places[i]) for i in np.flatnonzero(~text)]
        value[:, ~text] = frame.select(numeric).cast(pl.Float64).to_numpy()
        # The decimal mark is settled, so it only matters which cells are numbers.
        kind = np.where(np.isfinite(value), np.uint8(Kind.WHOLE), np.uint8(Kind.EMPTY))
        found = Cells(kind, value, np.zeros(value.shape, bool))
        for i in np.flatnonzero(text):
            own = parse(self._at(frame, self._places[i]))
            kind[:, i], value[:, i], found.signed[:, i] = own.kind, own.value, own.signed
        self.census.add(lines, found, lambda row, i: str(frame[row, self._places[i]]))
        return value


def _codes(cells: pl.Series, kind: np.ndarray) -> np.ndarray:
    """Columns of digits that are no quantity: dates like 20240131, and postcodes like 01234."""
    lengths = cells.str.len_bytes().to_numpy().reshape(kind.shape)[:1000]
    digits = (kind[:1000] == Kind.WHOLE) & (lengths == lengths.max(0)) & (lengths >= 4)
    found = (digits | (lengths == 0)).all(0) & digits.any(0)
    for i in np.flatnonzero(found).tolist():
        filled = cells.gather_every(kind.shape[1], i).head(1000).replace("", None).drop_nulls()
        padded = filled.str.starts_with("0").any() and filled.n_unique() <= 200
        dates = filled.str.contains(r"^(?:19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d$").all()
        found[i] = filled.str.contains(r"^\d+$").all() and (padded or dates)
    return found
