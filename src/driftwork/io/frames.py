"""Records from typed columns: data frames, and Parquet and Feather files."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from driftwork.core.errors import InputError
from driftwork.devices.memory import require_memory
from driftwork.io.levels import Spellings, recode
from driftwork.io.names import match_columns
from driftwork.io.reading import Reading
from driftwork.io.records import Records, numbered
from driftwork.io.suffixes import PARQUET


def read_frame(path: Path, how: Reading) -> Records:
    scan = pl.scan_parquet if path.suffix.lower() in PARQUET else pl.scan_ipc
    try:
        lazy = scan(path.absolute(), glob=False)
        cells = lazy.select(pl.len()).collect().item() * len(lazy.collect_schema())
        require_memory(24 * cells, str(path))
        frame = lazy.collect()
    except (pl.exceptions.PolarsError, pl.exceptions.PanicException, OSError) as error:
        raise InputError(f"{path} cannot be read: {str(error).partition(chr(10))[0]}") from error
    return from_frame(frame.to_dict(), str(path), how)


def from_frame(columns: Mapping[str, Any], source: str, how: Reading) -> Records:
    """Columns that do not matter are zero, whatever they hold."""
    # pandas stores the labels of the rows under such names.
    names = [name for name in columns if not name.startswith("__index_level_")]
    used = {names[i] for i in match_columns(names, how.only or [], how.skipped) if i is not None}
    used = used or {*names} - {names[i] for i in match_columns(names, how.skipped) if i is not None}
    records = from_columns(
        {name: columns[name] if name in used else np.zeros(len(columns[name])) for name in names},
        source,
    )
    records.others = lambda: [
        ("row" if name not in names else name, _as_text(column))
        for name, column in columns.items()
        if name not in used and _is_flat(column)
    ]
    return records


def from_columns(columns: Mapping[str, Any], source: str) -> Records:
    """Numbers stay as they are, and anything else is text."""
    numbered(len(columns))
    body = np.empty((len(next(iter(columns.values()))), len(columns)))
    if not len(body):
        raise InputError(f"{source} has no rows.")
    records = Records(source, body, list(columns))
    for i, (name, column) in enumerate(columns.items()):
        if not _is_flat(column):
            raise InputError(
                f"Column {name!r} of {source} holds {column.dtype}, not real numbers or text."
            )
        if (numbers := _as_numbers(column)) is not None:
            body[:, i] = numbers
            continue
        spellings = Spellings()
        codes = spellings.add(_as_text(column))
        table, records.levels[name], note = spellings.levels(name)
        body[:, i] = recode(codes, table)
        records.notes += filter(None, [note])
    return records


def attach(records: Records, columns: Mapping[str, Any]) -> Records:
    """Put columns beside the body."""
    if columns:
        beside = from_columns(columns, records.source)
        records.beside, records.levels = beside.values(slice(None)), beside.levels
        records.names, records.notes = records.names + beside.names, records.notes + beside.notes
    return records


def _is_flat(column: Any) -> bool:
    if isinstance(column, pl.Series):
        return not (column.dtype.is_nested() or column.dtype in (pl.Object, pl.Binary))
    return getattr(column.dtype, "kind", "") != "c"


def _as_numbers(column: Any) -> np.ndarray | None:
    if isinstance(column, pl.Series):
        numeric = column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null)
        return column.cast(pl.Float64).to_numpy() if numeric else None
    if isinstance(column, np.ndarray) and column.dtype != object:
        return column if column.dtype.kind in "biuf" else None
    import pandas as pd

    series = pd.Series(column).infer_objects()
    return (
        series.to_numpy(float, na_value=np.nan) if pd.api.types.is_numeric_dtype(series) else None
    )


def _as_text(column: Any) -> pl.Series:
    if isinstance(column, pl.Series):
        return column.dt.to_string() if column.dtype == pl.Duration else column.cast(pl.String)
    import pandas as pd

    codes, seen = pd.factorize(pd.Series(column))
    text = [each.decode() if isinstance(each, bytes) else str(each) for each in seen]
    return pl.Series([*text, None], dtype=pl.String).gather(codes)
