"""The row of totals that a spreadsheet may have under its data."""

import numpy as np

# Such a row is this many times its column's greatest value; more, if nothing else sets it apart.
_LARGE, _LARGE_ALONE = 2, 5


class Totals:
    """Follows a table block by block.

    Attributes:
        row: The place of the last row that holds a number.
    """

    def __init__(self, width: int) -> None:
        self.row, self._count = 0, 0
        self._sums, self._peaks, self._last = np.zeros((3, width))

    def add(self, values: np.ndarray) -> None:
        """NaN stands for a cell that is no number."""
        if len(filled := np.flatnonzero(~np.isnan(values).all(1))):
            # Columns are made contiguous, since NumPy is slow to sum down narrow rows.
            above = np.hstack([self._last[:, None], values[: filled[-1]].T]).copy()
            with np.errstate(all="ignore"):
                self._sums = self._sums + np.nansum(above, 1)
            self._peaks = np.fmax(self._peaks, np.fmax.reduce(abs(above), 1))
            self.row, self._last = self._count + filled[-1], values[filled[-1]].copy()
        self._count += len(values)

    def found(self, numeric: np.ndarray) -> bool:
        """Whether most numbers of `row` are the sums of those above, and one stands out."""
        filled = numeric & np.isfinite(self._last) & (self._last != 0)
        sums = filled & np.isclose(self._last, self._sums, rtol=1e-4, atol=0)
        factor = _LARGE if sums.sum() > 1 or np.isnan(self._last).any() else _LARGE_ALONE
        large = sums & (abs(self._last) / factor > self._peaks)
        return bool(large.any() and 2 * sums.sum() > filled.sum())
