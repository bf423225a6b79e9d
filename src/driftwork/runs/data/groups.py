"""Checking a table's draws within each category, and each range of a numeric condition."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from driftwork.metrics.groups import worst_mismatch
from driftwork.problems.data.codec import Codec, Numeric

_MOST_COLUMNS = 64


def group_doubts(codec: Codec, drawn: np.ndarray, real: np.ndarray) -> list[str]:
    """A model can match every column as a whole, and still be wrong for every condition."""
    if not codec.labels + codec.numbers:
        return []
    x, y = (_scaled(codec.numeric, each) for each in (drawn, real))
    if codec.numbers:
        # Within a range, a steep line would hide the spread about it.
        a, b = (_scaled(codec.numbers, each) for each in (drawn, real))
        slopes = np.linalg.lstsq(b - b.mean(0), y, rcond=None)[0]
        x, y = x - a @ slopes, y - b @ slopes
    if (worst := worst_mismatch(x, y, _groups(codec, drawn, real))) is None:
        return []
    return [
        f"Where {worst.group}, the draws of column "
        f"{codec.names[codec.numeric[worst.column].column]!r} are unlike the data's: they have "
        f"{worst.ratio:.2g} times the spread, and their mean is off by {abs(worst.shift):.1f} "
        "standard deviations."
    ]


def _scaled(columns: list[Numeric], values: np.ndarray) -> np.ndarray:
    # An atom of zero has no logarithm, and takes the place of the mean.
    return np.stack(
        [
            each.scaled(column := values[:, each.column]) * (not each.log or column > 0)
            for each in columns
        ],
        1,
    )


def _groups(
    codec: Codec, drawn: np.ndarray, real: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    for label in codec.labels[:_MOST_COLUMNS]:
        name, a, b = codec.names[label.column], drawn[:, label.column], real[:, label.column]
        for value in np.unique(b):
            text = repr(codec.levels[name][int(value)]) if name in codec.levels else f"{value:g}"
            yield f"{name!r} is {text}", a == value, b == value
    for number in codec.numbers[:_MOST_COLUMNS]:
        name, a, b = codec.names[number.column], drawn[:, number.column], real[:, number.column]
        # Edges fall between values, so that a draw's rounding cannot move it across one.
        values = np.unique(b)
        marks = np.unique(values.searchsorted(np.quantile(b, [0.2, 0.4, 0.6, 0.8])).clip(1))
        edges = values[marks - 1] / 2 + values[marks.clip(max=len(values) - 1)] / 2
        for low, high in pairwise([-np.inf, *edges, np.inf]):
            ours, theirs = ((low < each) & (each <= high) for each in (a, b))
            span = f"{max(low, values[0]):.3g} to {min(high, values[-1]):.3g}"
            yield f"{name!r} is {span}", ours, theirs
