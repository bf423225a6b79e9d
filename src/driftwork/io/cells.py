"""What each cell of a table is, judged by its own text alone."""

import enum
from dataclasses import dataclass

import numpy as np
import polars as pl

MISSING = ["na", "n/a", "nan", "-nan", "null", "#n/a", "?", "-", "."]
_SIGN = r"^[$€£¥] ?| ?[%€]$"
# A number with "." or "," as its decimal mark, and any of the usual marks between thousands.
_NUMBER = {
    mark: rf"^[-+]?(?:(?:\d+|[1-9]\d{{0,2}}(?:[{group} '’]\d{{3}})+)(?:[{mark}]\d*)?|[{mark}]\d+)"
    r"(?:e[-+]?\d+)?$".replace(r"\d", "[0-9]")
    for mark, group in (".,", ",.")
}


class Kind(enum.IntEnum):
    """`POINT` and `COMMA` show their decimal mark. 1.250 and 1,250 are numbers under either."""

    WHOLE = 0
    POINT = 1
    COMMA = 2
    POINT_OR_THOUSANDS = 3
    COMMA_OR_THOUSANDS = 4
    INFINITE = 5
    EMPTY = 6
    MISSING = 7
    TEXT = 8


@dataclass(frozen=True)
class Cells:
    """A `Kind` and a value for each, and whether it had a sign such as $ or %.

    A mark that could stand between thousands is taken for a decimal mark in `value`.
    """

    kind: np.ndarray
    value: np.ndarray
    signed: np.ndarray


def parse(text: pl.Series) -> Cells:
    """Of cells without spaces at their ends."""
    kind, value = _parse_plain(text)
    signed = np.zeros(len(text), bool)
    others = np.flatnonzero(np.isnan(value))
    if len(others := others[text.gather(others).str.contains(",", literal=True).to_numpy()]):
        marks, value[others] = _parse_plain(text.gather(others).str.replace(",", ".", literal=True))
        kind[others] = np.where(marks == Kind.POINT, Kind.COMMA, Kind.COMMA_OR_THOUSANDS)
    if len(others := np.flatnonzero(np.isnan(value))):
        cells = text.gather(others).to_frame("cell")
        found = cells.join(_parse_spelled(cells.unique()), "cell", "left", maintain_order="left")
        kind[others], value[others], signed[others] = (
            found[name].to_numpy() for name in ("kind", "value", "signed")
        )
    return Cells(kind, value, signed)


def _parse_plain(text: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """Kinds and values of numbers as a program writes them. Other cells get NaN."""
    cell = pl.col("cell")
    found = text.to_frame("cell").select(
        value=cell.cast(pl.Float64, strict=False),
        point=cell.str.contains(".", literal=True),
        either=cell.str.contains(r"^[-+]?[1-9][0-9]{0,2}\.[0-9]{3}$"),
    )
    value, point, either = (column.to_numpy(writable=True) for column in found)
    kind = np.where(point, np.uint8(Kind.POINT), np.uint8(Kind.WHOLE))
    kind[either], kind[np.isinf(value)] = Kind.POINT_OR_THOUSANDS, Kind.INFINITE
    return kind, value


def _parse_spelled(cells: pl.DataFrame) -> pl.DataFrame:
    """The slow way, for cells that are not plain numbers."""
    text, bare, point, comma = map(pl.col, ("text", "bare", "point", "comma"))
    spelled = pl.col("cell").str.normalize("NFKC").str.replace("\N{MINUS SIGN}", "-", literal=True)
    has_point, has_comma = (bare.str.contains(mark, literal=True) for mark in ".,")
    kind = (
        pl.when(point & comma & has_point).then(Kind.POINT_OR_THOUSANDS.value)
        .when(point & comma & has_comma).then(Kind.COMMA_OR_THOUSANDS.value)
        .when(point & comma).then(Kind.WHOLE.value)
        .when(point).then(Kind.POINT.value)
        .when(comma).then(Kind.COMMA.value)
        .when(text == "").then(Kind.EMPTY.value)
        .when(text == "∞").then(Kind.INFINITE.value)
        .when(text.is_in(MISSING)).then(Kind.MISSING.value)
        .otherwise(Kind.TEXT.value)
    )  # fmt: skip
    digits = (
        pl.when(comma & ~(point & has_point))
        .then(bare.str.replace_all("[. '’]", "").str.replace(",", ".", literal=True))
        .when(point).then(bare.str.replace_all("[, '’]", ""))
        .when(text == "∞").then(pl.lit("inf"))
    )  # fmt: skip
    return (
        cells.with_columns(text=spelled.str.to_lowercase())
        .with_columns(bare=text.str.replace_all(_SIGN, ""))
        .with_columns(point=bare.str.contains(_NUMBER["."]), comma=bare.str.contains(_NUMBER[","]))
        .select(
            "cell",
            kind=kind,
            value=digits.cast(pl.Float64, strict=False),
            signed=(point | comma) & (bare != text),
        )
    )
