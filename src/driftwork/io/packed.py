"""A table of numbers that takes little more memory than its text did."""

import numpy as np

from driftwork.io.levels import recode


class Packed:
    """A float64 matrix, built from blocks of rows and read by rows.

    A block's columns of flags, counts and codes are held in float16, which has them exactly.

    Attributes:
        recoded: For a column of codes, the value of each.
    """

    ndim = 2

    def __init__(self, width: int) -> None:
        self.shape = (0, width)
        self.recoded: dict[int, np.ndarray] = {}
        self._starts: list[int] = []
        self._blocks: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def __len__(self) -> int:
        return self.shape[0]

    def append(self, block: np.ndarray) -> None:
        with np.errstate(over="ignore"):
            short = block.astype(np.float16)
        exact = ((short == block) | np.isnan(block)).all(0)
        self._starts.append(len(self))
        self._blocks.append((exact, short[:, exact], block[:, ~exact]))
        self.shape = (len(self) + len(block), self.shape[1])

    def __getitem__(self, rows: np.ndarray | slice) -> np.ndarray:
        index = np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        order = np.argsort(index, kind="stable")
        index, values = index[order], np.empty((len(index), self.shape[1]))
        edges = np.searchsorted(index, [*self._starts, len(self)])
        for k in np.flatnonzero(np.diff(edges)):
            (exact, short, long), part = self._blocks[k], slice(edges[k], edges[k + 1])
            within = index[part] - self._starts[k]
            block = np.empty((len(within), self.shape[1]))
            block[:, exact], block[:, ~exact] = short[within], long[within]
            values[order[part]] = block
        for column, table in self.recoded.items():
            values[:, column] = recode(values[:, column], table)
        return values
