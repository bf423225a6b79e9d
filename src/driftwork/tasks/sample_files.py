"""Writing results to `.npz`, `.npy` or `.csv`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

import numpy as np

from driftwork.io.atomic import replacing

if TYPE_CHECKING:
    from polars import Series

    from driftwork.core.results import Draws

Columns = Sequence[tuple[str, Any]]
ARRAYS = (".npz", ".npy", ".csv")
# A spreadsheet would run text that starts like a formula. A sign alone, or a number, is none.
_FORMULA, _HARMLESS = r"^[=+\-@\t\r]", r"^[+-][0-9.,]*(?:[0-9][eE][+-]?[0-9]+)?$"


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
        if not isinstance(values, pl.Series):
            array = np.asarray(values)
            values = pl.Series(array.tolist() if array.dtype == object else array)
        column = values.alias(str(len(names)))
        names.append(name)
        column = _inert(column) if column.dtype == pl.String else column
        cells.append(column.fill_nan(None) if column.dtype.is_float() else column)
    # The header goes as a row, since two columns may have the same name.
    header = _inert(pl.Series(names)).to_frame().transpose()
    for rows in (header, *pl.DataFrame(cells).iter_slices(2**21 // len(cells) + 1)):
        file.write(rows.write_csv(include_header=False, null_value="nan").encode())


def write_points(path: Path, x: np.ndarray, names: list[str], others: Columns = ()) -> None:
    arrays = {"x": x, "names": np.array(names)}
    write_beside(path, arrays, [*zip(names, x.T, strict=True)], others)


def write_beside(path: Path, arrays: dict[str, Any], columns: Columns, others: Columns) -> None:
    """Results for the rows of an input, followed by its `others` columns, such as ids."""
    taken, kept = {*arrays, *dict(columns), "file", "allow_pickle"}, []
    if path.suffix.lower() == ".csv":
        taken = {*dict(columns)}
    for name, values in others if path.suffix.lower() != ".npy" else ():
        while name in taken:
            name += "_"
        taken.add(name)
        kept.append((name, values if isinstance(values, np.ndarray) else values.fill_null("")))
    if path.suffix.lower() == ".npz":
        arrays = arrays | {
            k: v if isinstance(v, np.ndarray) else np.array(v.to_list()) for k, v in kept
        }
    write_file(path, arrays, lambda: [*columns, *kept])


def write_paths(path: Path, times: list[float], draws: "Draws", names: list[str]) -> None:
    """Paths `(n, times, d)`. A `.csv` has a row for each time of each."""
    x, t = draws.x.numpy(), np.array(times)
    extra = {} if draws.log_weight is None else {"log_weight": draws.log_weight.numpy()}

    def columns() -> Iterable[tuple[str, Any]]:
        yield from [("path", np.arange(len(x)).repeat(len(times))), ("t", np.tile(t, len(x)))]
        yield from zip(names, x.reshape(-1, len(names)).T, strict=True)
        yield from ((name, each.repeat(len(times))) for name, each in extra.items())

    write_file(path, {"x": x, "t": t, "names": np.array(names), **extra}, columns)


def _inert(text: "Series") -> "Series":
    formula = text.str.contains(_FORMULA) & ~text.str.contains(_HARMLESS)
    return text.str.replace("^", "'").zip_with(formula.fill_null(False), text)
