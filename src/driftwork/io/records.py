"""What a source of data holds, whatever its format."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from driftwork.core.errors import InputError
from driftwork.io.names import find_column, line_numbers

if TYPE_CHECKING:
    from driftwork.io.packed import Packed

MAX_VALUES = 65_536
_PIECE = 2**20


@dataclass
class Records:
    """Rows of numbers. Text is held as codes, and a missing value as NaN.

    A flat row is the body's values, and then those of the `beside` columns.

    Attributes:
        source: Names the data in messages.
        body: `(n, ...)`, which may be mapped from a file.
        names: Of the flat row's columns.
        beside: `(n, k)`: columns that come with an array, such as the labels of images.
        levels: For each text column, the text of each code.
        words: The text of each code in the body, if that is a sequence of tokens.
        lines: Where each row is in a text file.
        others: Reads the columns that were not asked for, such as ids, as they are written.
    """

    source: str
    body: "np.ndarray | Packed"
    names: list[str]
    beside: np.ndarray | None = None
    levels: dict[str, list[str]] = field(default_factory=dict)
    words: list[str] | None = None
    lines: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)
    others: Callable[[], list[tuple[str, Any]]] = list

    def __len__(self) -> int:
        return len(self.body)

    @property
    def width(self) -> int:
        """The number of values in a row of the body."""
        return math.prod(self.body.shape[1:])

    @cached_property
    def unnamed(self) -> bool:
        return self.names[: self.width] == numbered(self.width)

    def values(self, rows: np.ndarray | slice) -> np.ndarray:
        """Flat rows, in float64."""
        flat = np.array(self.body[rows], np.float64).reshape(-1, self.width)
        return flat if self.beside is None else np.hstack([flat, self.beside[rows]])

    def pieces(self) -> Iterator[np.ndarray]:
        """All the flat rows in order, a few megabytes at a time."""
        size = max(1, _PIECE // len(self.names))
        return (self.values(slice(start, start + size)) for start in range(0, len(self), size))

    def find(self, name: str, option: str) -> int:
        return find_column(self.names, name, f"{option}: {self.source}")

    def where(self, rows: np.ndarray) -> str:
        """The first few of these rows, as the user would look them up."""
        if self.lines is None:
            return f"index {', '.join(map(str, rows[:10]))}{', ...' * (len(rows) > 10)}"
        return line_numbers(self.lines[rows])

    def require_finite(self, values: np.ndarray, columns: list[int], advice: str = "") -> None:
        """Of `values`, which are all the flat rows. `advice` is for those that are missing."""
        if len(bad := np.argwhere(~np.isfinite(values[:, columns]))):
            row, column = bad[0, :1], columns[bad[0, 1]]
            gaps = np.isnan(values[:, columns]).any(1).sum()
            missing = f"is missing (NaN); {gaps} of {len(self)} rows have a gap.{advice}"
            raise InputError(
                f"{self.source}, {self.where(row)}, column {self.names[column]!r} "
                + (missing if np.isnan(values[row, column]) else "is not a finite number.")
            )


def numbered(count: int) -> list[str]:
    if not 0 < count <= MAX_VALUES:
        raise InputError(f"A row holds {count:,} values; it must hold from 1 to {MAX_VALUES:,}.")
    return [f"x{i}" for i in range(count)]
