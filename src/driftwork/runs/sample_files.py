"""Writing results to `.npz`, `.npy` or `.csv`."""

from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from driftwork.core.errors import InputError
from driftwork.core.files import replacing

if TYPE_CHECKING:
    from driftwork.core.results import Draws

ARRAYS = (".npz", ".npy", ".csv")
_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def check_destination(path: Path, formats: tuple[str, ...], protected: Iterable[Path]) -> None:
    if path.suffix.lower() not in formats:
        choices = " or ".join(filter(None, [", ".join(formats[:-1]), formats[-1]]))
        raise InputError(f"out={path} must end in {choices}.")
    if path.is_dir() or any(path.resolve().is_relative_to(each.resolve()) for each in protected):
        raise InputError(f"out={path} is a folder, or would change an input or a file of the run.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise InputError(f"Cannot make the folder {path.parent}: {error.strerror}.") from error


def write_file(
    path: Path, arrays: Mapping[str, Any], columns: Callable[[], Iterable[tuple[str, Any]]]
) -> None:
    """An `.npz` gets all the arrays, an `.npy` the first, and a `.csv` the named columns."""
    with replacing(path) as file:
        if path.suffix.lower() == ".npy":
            np.save(file, next(iter(arrays.values())))
        elif path.suffix.lower() == ".npz":
            np.savez(file, allow_pickle=False, **arrays)
        else:
            _write_csv(file, columns())


def _write_csv(file: IO[bytes], columns: Iterable[tuple[str, Any]]) -> None:
    # pandas takes over ten times as long to print numbers.
    import polars as pl

    names: list[str] = []
    cells = []
    for name, values in columns:
        array = np.asarray(values)
        column = pl.Series(str(len(names)), array.tolist() if array.dtype == object else array)
        if column.dtype == pl.String:
            column = column.replace({each: _inert(each) for each in column.drop_nulls().unique()})
        names.append(_inert(name))
        cells.append(column.fill_nan(None) if column.dtype.is_float() else column)
    # The header goes as a row, since two columns may have the same name.
    header = pl.DataFrame([names], orient="row")
    for rows in (header, *pl.DataFrame(cells).iter_slices(2**21 // len(cells) + 1)):
        file.write(rows.write_csv(include_header=False, null_value="nan").encode())


def write_points(path: Path, x: np.ndarray, names: list[str]) -> None:
    write_file(path, {"x": x, "names": np.array(names)}, lambda: zip(names, x.T, strict=True))


def write_paths(path: Path, times: np.ndarray, draws: "Draws", names: list[str]) -> None:
    """Paths `(n, times, d)`. A `.csv` has a row for each time of each."""
    x = draws.x.numpy()
    extra = {} if draws.log_weight is None else {"log_weight": draws.log_weight.numpy()}

    def columns() -> Iterable[tuple[str, Any]]:
        yield from [("path", np.arange(len(x)).repeat(len(times))), ("t", np.tile(times, len(x)))]
        yield from zip(names, x.reshape(-1, len(names)).T, strict=True)
        yield from ((name, each.repeat(len(times))) for name, each in extra.items())

    write_file(path, {"x": x, "t": times, "names": np.array(names), **extra}, columns)


def _inert(text: str) -> str:
    """A spreadsheet would run text that starts like a formula."""
    return "'" * text.startswith(_FORMULA_STARTS) + text
