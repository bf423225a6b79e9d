"""Checking a table's draws within each category, and each range of a numeric condition."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations, pairwise

import numpy as np

from driftwork.metrics.groups import FEWEST_ROWS, worst_mismatch
from driftwork.problems.data.codec import Codec, Numeric

_MOST_COLUMNS, _MOST_PAIRED = 64, 5


def group_warnings(codec: Codec, drawn: np.ndarray, real: np.ndarray) -> list[str]:
    """A model can match every column as a whole, and still be wrong for every condition."""
    if not codec.labels + codec.numbers:
        return []
    names = [codec.names[each.column] for each in codec.numeric]
    x, y = (_scaled(codec.numeric, each) for each in (drawn, real))
    if codec.numbers:
        # Within a range, a steep line would hide the spread about it.
        a, b = (_scaled(codec.numbers, each) for each in (drawn, real))
        slopes = np.linalg.lstsq(b - b.mean(0), y, rcond=None)[0]
        x, y = x - a @ slopes, y - b @ slopes
    if worst := worst_mismatch(x, y, _groups(codec, drawn, real)):
        return [
            f"Where {worst.group}, the draws of column {names[worst.column]!r} are unlike the "
            f"data's: they have {worst.ratio:.2g} times the spread, and their mean is off by "
            f"{abs(worst.shift):.1f} standard deviations."
        ]
    for column, value in _common_values(codec, real):
        x, y = (np.c_[own, rows[:, column] == value] for own, rows in [(x, drawn), (y, real)])
        names.append(codec.names[column])
    for number in codec.numbers[:_MOST_COLUMNS]:
        a, b = _neighbours([x, y], [drawn[:, number.column], real[:, number.column]])
        every = np.ones(len(a), bool)
        if (worst := worst_mismatch(a, b, [("", every, every)])) and worst.ratio > 1:
            return [
                f"Column {names[worst.column]!r} follows {codec.names[number.column]!r} in finer "
                f"detail than the model does: neighbouring draws differ {worst.ratio:.2g} times as "
                "much as neighbouring rows. If it has a cycle, add the phase as a condition."
            ]
    return []


def _common_values(codec: Codec, real: np.ndarray) -> Iterator[tuple[int, float]]:
    """The columns whose values get probabilities, each with its commonest."""
    yield from ((each.column, each.atom) for each in codec.numeric if each.atom is not None)
    for label in codec.labels[codec.given :][:_MOST_COLUMNS]:
        values, counts = np.unique(real[:, label.column], return_counts=True)
        yield label.column, values[counts.argmax()]


def _neighbours(sets: list[np.ndarray], places: list[np.ndarray]) -> list[np.ndarray]:
    """Differences within pairs of rows that are next to each other, as densely in each set."""
    firsts = [np.unique(each, return_index=True)[1] for each in places]
    count = min(map(len, firsts)) // 2 * 2
    rows = [each[each.argsort().argsort() < count] for each in firsts]
    return [x[own[::2]] - x[own[1::2]] for x, own in zip(sets, rows, strict=True)]


def _scaled(columns: list[Numeric], values: np.ndarray) -> np.ndarray:
    # An atom of zero has no logarithm, and takes the place of the mean.
    pairs = ((each, values[:, each.column]) for each in columns)
    return np.stack([each.scaled(x) * (not each.log or x > 0) for each, x in pairs], 1)


def _named(codec: Codec, column: int, value: float) -> str:
    text = codec.levels.get(name := codec.names[column])
    return f"{name!r} is {repr(text[int(value)]) if text else format(value, 'g')}"


def _groups(
    codec: Codec, drawn: np.ndarray, real: np.ndarray
) -> Iterator[tuple[str, np.ndarray, np.ndarray]]:
    singles = [(each,) for each in codec.labels[:_MOST_COLUMNS]]
    for labels in [*singles, *combinations(codec.labels[:_MOST_PAIRED], 2)]:
        columns = [each.column for each in labels]
        a, b = drawn[:, columns], real[:, columns]
        cells, counts = np.unique(b, axis=0, return_counts=True)
        for cell in cells[counts >= FEWEST_ROWS]:
            name = " and ".join(map(partial(_named, codec), columns, cell))
            yield name, (a == cell).all(1), (b == cell).all(1)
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
