"""Reading data in any of its forms, for training and for scoring alike."""

from collections.abc import Collection
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from driftwork.core.errors import InputError
from driftwork.core.options import Held
from driftwork.core.text import fold
from driftwork.io import arrays, sequences
from driftwork.io.records import Records, numbered
from driftwork.io.tables import read_table

_TABLES = (".csv", ".tsv")
_PLAIN = r"(?i)-?(?:0|[1-9]\d*)(?:\.\d+)?|nan?|"
_OTHER = {
    **dict.fromkeys([".png", ".jpg", ".jpeg"], "this is one image; name a folder of them"),
    **dict.fromkeys([".xlsx", ".xls", ".ods", ".parquet", ".json"], "save the table as CSV"),
}


@dataclass(frozen=True)
class Reading:
    """How to read a file.

    Attributes:
        tokens: "characters" or "words", if the model wants sequences.
        conditions: The columns of a table that are not tokens even so.
        categorical: Columns that are text unless every cell is a plain number.
        text: Columns to keep as text, even if they look like numbers.
        skipped: Columns whose cells do not matter.
        only: If given, the columns that do.
        aligned: Rows must stay as they are in the file.
    """

    key: str | None = None
    decimal: str | None = None
    header: bool | None = None
    size: int | None = None
    tokens: str | None = None
    length: int | None = None
    conditions: list[str] = field(default_factory=list)
    categorical: list[str] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    text: list[str] = field(default_factory=list)
    only: list[str] | None = None
    aligned: bool = False


def read_records(data: Any, how: Reading) -> Records:
    if isinstance(data, Held):
        records = arrays.from_python(data.value, "The data", how.key)
    elif (path := Path(data).expanduser()).is_dir():
        from driftwork.io.images import read_images

        records = read_images(path, how.size)
    elif not path.is_file():
        raise InputError(f"{path}: no such file.")
    elif path.suffix.lower() in (".npy", ".npz"):
        records = arrays.read_arrays(path, how.key)
    elif path.suffix.lower() in _OTHER:
        raise InputError(f"{path}: {_OTHER[path.suffix.lower()]}.")
    elif how.tokens and path.suffix.lower() not in _TABLES:
        return sequences.read_lines(path, how.tokens == "words", how.length, not how.aligned)
    else:
        records = _read_table(path, how)
    if how.tokens and records.width == 1 and not how.aligned and records.beside is None:
        records = sequences.cut_stream(_as_tokens(records, how), how.length)
    return _as_tokens(records, how) if how.tokens else records


def _read_table(path: Path, how: Reading) -> Records:
    holds = next(iter(how.conditions + (how.only or [])), "")
    table = read_table(path, how.decimal, holds, how.header, "data")

    def among(name: str, names: Collection[str]) -> bool:
        return fold(name) in map(fold, names)

    columns, named = {}, [*table.cells] != numbered(max(table.cells.shape[1], 1))
    for name, cells in table.cells.items():
        if among(name, how.skipped) or (how.only and named and not among(name, how.only)):
            columns[name] = np.zeros(len(cells))
        else:
            coded = among(name, how.categorical) and not cells.str.fullmatch(_PLAIN).all()
            columns[name] = table.column(name, coded or among(name, how.text))
    records = arrays.from_columns(columns, str(path))
    records.lines, records.notes = table.cells.index.to_numpy(), table.notes + records.notes
    return records


def _as_tokens(records: Records, how: Reading) -> Records:
    """A table with text in it becomes a token for each cell, with its conditions beside it."""
    apart = [records.find(name, "data.condition") for name in how.conditions]
    apart += [records.find(name, "data.ignore") for name in how.skipped]
    body = [i for i in range(records.width) if i not in apart]
    if records.words or not any(records.names[i] in records.levels for i in body):
        return records
    values, cells = records.values(slice(None)), []
    for i in body:
        levels = records.levels.get(records.names[i])
        seen, codes = np.unique(values[:, i], return_inverse=True)
        text = ["" if np.isnan(v) else levels[int(v)] if levels else f"{v:.15g}" for v in seen]
        cells.append(np.array(text, object)[codes])
    coded = sequences.of_tokens(np.stack(cells, 1), records.source)
    rest = [i for i in range(len(records.names)) if i not in body]
    coded.names = [records.names[i] for i in body + rest]
    coded.beside, coded.lines, coded.notes = values[:, rest], records.lines, records.notes
    coded.levels = {
        name: records.levels[name] for name in coded.names[len(body) :] if name in records.levels
    }
    return coded
