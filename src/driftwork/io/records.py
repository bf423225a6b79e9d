"""What a source of data holds, whatever its format."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from driftwork.core.errors import InputError
from driftwork.core.text import find_column

MAX_VALUES = 65_536
_PIECE = 2**22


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
    """

    source: str
    body: np.ndarray
    names: list[str]
    beside: np.ndarray | None = None
    levels: dict[str, list[str]] = field(default_factory=dict)
    words: list[str] | None = None
    lines: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)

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
        shown = ", ".join(map(str, (rows if self.lines is None else self.lines[rows])[:10]))
        unit = "index" if self.lines is None else "line" + "s" * (len(rows) > 1)
        return f"{unit} {shown}{', ...' * (len(rows) > 10)}"


def numbered(count: int) -> list[str]:
    if not 0 < count <= MAX_VALUES:
        raise InputError(f"A row holds {count:,} values; it must hold from 1 to {MAX_VALUES:,}.")
    return [f"x{i}" for i in range(count)]
