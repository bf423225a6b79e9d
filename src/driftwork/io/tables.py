"""Records from delimited text.

The file is read in blocks, so that its text is never held whole. Its first block decides what each
column is; if the others say otherwise, it is read a second time.
"""

import re
from pathlib import Path

import numpy as np
import polars as pl

from driftwork.core.errors import InputError
from driftwork.core.text import line_numbers, match_columns
from driftwork.io.cells import Kind, parse
from driftwork.io.census import Census
from driftwork.io.layout import find_layout
from driftwork.io.levels import MAX_SPELLINGS, Spellings
from driftwork.io.packed import Packed
from driftwork.io.reading import Reading
from driftwork.io.records import Records
from driftwork.io.rows import Layout, Rows
from driftwork.io.text import TextFile
from driftwork.io.totals import Totals

_PLAIN = r"-?(?:0|[1-9]\d*)(?:\.\d+)?"
_GAPS = ("", "na", "nan")


def read_table(path: Path, how: Reading) -> Records:
    """Columns that do not matter are zero. Those without a name are only in `Records.others`."""
    return Table(path, how).read()


class Table:
    """A file whose layout is known, and whose rows are still to be read."""

    def __init__(self, path: Path, how: Reading, layout: Layout | None = None) -> None:
        self.how, self.file = how, TextFile(path, how)
        self.layout = layout or find_layout(self.file, how)
        self.rows = Rows(self.file, self.layout, how.aligned)
        self.names = [name for name in self.layout.names if name]

    def read(self, only: list[str] | None = None) -> Records:
        how, names, path = self.how, self.names, self.file.path
        if only is None and how.only and self.layout.named_by:
            only = self._named(how.only, how.skipped)
        only = only or names
        ignored = self._named(how.skipped, how.only or [])
        used = [name for name in only if name not in ignored] or names[:1]
        known = dict(
            zip(self._own(list(how.levels or {})), (how.levels or {}).values(), strict=True)
        )
        categorical = self._named(how.categorical)
        text = np.array([name in known or name in categorical for name in used])
        plan = None
        while True:
            scan = _Scan(self, used, text, plan)
            if np.array_equal(plan := scan.plan(), scan.followed):
                break
            del scan
        notes = [*self.file.notes, *self.layout.notes, *self.rows.notes]
        notes += scan.census.check(~plan[0])
        if not how.aligned:
            if scan.totals.found(~plan[0]):
                scan.lines, rest = np.split(scan.lines, [scan.totals.row])
                scan.values.shape = len(scan.lines), len(names)
                notes.append(f"Left out the totals and what follows ({line_numbers(rest)}).")
            notes += [f"Left out column {i + 1}, which has no name." for i in sorted(scan.unnamed)]
        records = Records(str(path), scan.values, names, lines=scan.lines, notes=notes)
        records.others = lambda: self._text([n for n in self.layout.names if n not in used])
        for name, spellings in scan.spellings.items():
            words = list(spellings.codes)
            if name in known and len(words) == MAX_SPELLINGS:
                raise InputError(f"Column {name!r} of {path} has over {len(words):,} categories.")
            if name in categorical and all(
                re.fullmatch(_PLAIN, w) or w.lower() in _GAPS for w in words
            ):
                table = np.array([np.nan if w.lower() in _GAPS else float(w) for w in words])
            else:
                kept = known.get(name, words if name in categorical else None)
                missing = spellings.markers(kept)
                if how.na_values is not None:
                    missing = {word for word in words if word.lower() in how.na_values}
                table, records.levels[name], note = spellings.levels(name, missing)
                notes += filter(None, [note])
            scan.values.recoded[names.index(name)] = table
        return records

    def _own(self, wanted: list[str]) -> list[str | None]:
        """The file's spelling of each name. Without a header, a model's columns go by place."""
        model = self.how.only or []
        if not self.layout.named_by and len(model) == len(self.names):
            return [self.names[model.index(name)] if name in model else None for name in wanted]
        places = match_columns(self.names, wanted, model + self.how.skipped)
        return [None if i is None else self.names[i] for i in places]

    def _named(self, wanted: list[str], others: list[str] | None = None) -> list[str]:
        places = match_columns(self.names, wanted, others or [])
        return [self.names[i] for i in sorted({i for i in places if i is not None})]

    def _text(self, names: list[str]) -> list[tuple[str, pl.Series]]:
        """These columns as they are written."""
        width = len(self.layout.names)
        places = [i for i, name in enumerate(self.layout.names) if name in names]
        blocks = (
            [[c.gather_every(width, i) for i in places] for _, c in self.rows] if places else []
        )
        columns = zip(places, map(pl.concat, zip(*blocks, strict=True)), strict=True)
        return [
            (self.layout.names[i] or "row", cells.replace("", None))
            for i, cells in columns
            if self.layout.names[i] or (cells != "").any()
        ]


class _Scan:
    """One pass over the rows.

    A plan has two rows: whether each used column is text, and whether it has decimal commas.
    """

    def __init__(
        self, table: Table, used: list[str], text: np.ndarray, plan: np.ndarray | None
    ) -> None:
        layout, path, self.text = table.layout, table.file.path, text
        width, in_file = len(layout.names), {name: i for i, name in enumerate(layout.names)}
        in_records = {name: i for i, name in enumerate(table.names)}
        places, slots = [in_file[name] for name in used], [in_records[name] for name in used]
        self.census = Census(path, used, table.how, layout.delimiter)
        self.values, lines = Packed(len(table.names)), []
        self.spellings: dict[str, Spellings] = {}
        self.unnamed: set[int] = set()
        self.totals = Totals(len(used))
        unnamed = [i for i, name in enumerate(layout.names) if not name]
        for numbers, cells in table.rows:
            self.unnamed |= {i for i in unnamed if (cells.gather_every(width, i) != "").any()}
            if len(used) < width:
                cells = cells.gather((width * np.arange(len(numbers))[:, None] + places).ravel())
            parsed = parse(cells)
            self.census.add(numbers, cells, parsed)
            kind, value = (each.reshape(-1, len(used)) for each in (parsed.kind, parsed.value))
            if plan is None:
                if table.how.codes and not table.how.aligned:
                    text |= _codes(cells, kind)
                plan = self.plan()
            grouped = kind == np.where(plan[1], Kind.POINT_OR_THOUSANDS, Kind.COMMA_OR_THOUSANDS)
            value[grouped] = np.rint(1000 * value[grouped])
            self.totals.add(value)
            for i in np.flatnonzero(plan[0]).tolist():
                spellings = self.spellings.setdefault(used[i], Spellings())
                value[:, i] = spellings.add(cells.gather_every(len(used), i))
            if len(used) < len(table.names):
                value, found = np.zeros((len(value), len(table.names))), value
                value[:, slots] = found
            self.values.append(value)
            lines.append(numbers)
        if plan is None:
            raise InputError(f"{path} has no rows below its header on line {layout.start}.")
        self.followed, self.lines = plan, np.concatenate(lines)

    def plan(self) -> np.ndarray:
        text = self.text | self.census.textual
        return np.stack([text, self.census.commas & ~text])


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
