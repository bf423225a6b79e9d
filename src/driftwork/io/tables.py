"""Records from delimited text.

The file is read in blocks, so that its text is never held whole. Its first block decides what each
column is; if the others say otherwise, it is read a second time.
"""

import re
from pathlib import Path

import numpy as np
import polars as pl

from driftwork.core.errors import InputError
from driftwork.io.layout import find_layout
from driftwork.io.levels import MAX_SPELLINGS
from driftwork.io.names import line_numbers, match_columns
from driftwork.io.reading import Reading
from driftwork.io.records import Records
from driftwork.io.rows import Layout, RowBlocks
from driftwork.io.scan import Scan
from driftwork.io.text import TextFile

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
        self.rows = RowBlocks(self.file, self.layout, how.aligned)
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
        plan = np.zeros(0, bool)
        while True:
            scan = Scan(self.rows, how, used, text, plan)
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
