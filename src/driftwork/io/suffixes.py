"""The formats that a file's name tells."""

from pathlib import Path

ARRAYS = (".npy", ".npz")
COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
FEATHER = (".feather", ".arrow", ".ipc")
PARQUET = (".parquet", ".pq")


def suffix_of(path: Path) -> str:
    """That of the file's content: `.csv` for `a.CSV.gz`."""
    return (path.with_suffix("") if path.suffix.lower() in COMPRESSED else path).suffix.lower()
