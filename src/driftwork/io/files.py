"""Reading data in any of its forms, for training and for scoring alike."""

from pathlib import Path
from typing import Any

from driftwork.core.errors import InputError
from driftwork.core.options import Held
from driftwork.io import arrays, frames, sequences
from driftwork.io.reading import Reading
from driftwork.io.records import Records
from driftwork.io.suffixes import ARRAYS, FEATHER, PARQUET, suffix_of
from driftwork.io.tables import read_table

_TABLES = (".csv", ".tsv")
_OTHER = {
    **dict.fromkeys([".png", ".jpg", ".jpeg"], "this is one image; name a folder of them"),
    **dict.fromkeys([".xlsx", ".xls", ".ods", ".json", ".h5"], "save the table as CSV or Parquet"),
    **dict.fromkeys([".zst", ".7z", ".tar", ".tgz"], "unpack it, or use .gz, .bz2, .xz or .zip"),
}


def read_records(data: Any, how: Reading) -> Records:
    """From a path, or from whatever is `Held`."""
    if isinstance(data, Held):
        records = arrays.from_python(data.value, "The data", how)
    elif not (path := Path(data).expanduser()).exists():
        raise InputError(f"{path}: no such file.")
    elif (suffix := suffix_of(path)) in PARQUET + FEATHER:
        records = frames.read_frame(path, how)
    elif path.is_dir() or suffix in (".tif", ".tiff"):
        from driftwork.io.images import read_images

        records = read_images(path, how.size)
    elif suffix in ARRAYS:
        records = arrays.read_arrays(path, how)
    elif suffix in _OTHER:
        raise InputError(f"{path}: {_OTHER[suffix]}.")
    elif how.tokens and suffix not in _TABLES:
        return sequences.read_lines(path, how)
    else:
        records = read_table(path, how)
    if how.tokens and records.width == 1 and not how.aligned and records.beside is None:
        records = sequences.cut_stream(sequences.from_cells(records, how), how.length)
    return sequences.from_cells(records, how) if how.tokens else records


def read_columns(path: Path, how: Reading) -> dict[str, list[Any]]:
    """A small table with no gaps, as floats or as text."""
    records = read_records(path, how)
    values = records.values(slice(None))
    filled = [i for i, column in enumerate(values.T) if (column == column).any()]
    records.require_finite(values, filled)
    return {
        name: [levels[int(v)] for v in values[:, i]] if levels else values[:, i].tolist()
        for i in filled
        for name, levels in [(records.names[i], records.levels.get(records.names[i]))]
    }
