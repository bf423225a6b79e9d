"""Which rows are held out. No run's seed changes that."""

from collections.abc import Callable

import numpy as np

_MOST_HELD_OUT, _COLUMNS, _PIECE = 5000, 256, 4096
# A row is no chance repeat if this many like it were to be expected, at most.
_CHANCE = 0.02


def split(n: int, share: float, groups: np.ndarray | None) -> list[np.ndarray]:
    """Of `n` rows, those to train on, to stop by and to test on, in random order.

    Rows of one group stay together, or a copy of a test row could be trained on.
    """
    order = np.random.RandomState(0).permutation(n)
    held = min(max(round(share * n), 1 + (n > 7)), _MOST_HELD_OUT)
    if groups is None:
        return np.split(order, [held, 2 * held])[::-1]
    # A group takes the place of its first row.
    _, first_row, group = np.unique(groups, return_index=True, return_inverse=True)
    place = order.argsort()[first_row][group][order]
    ranked = np.sort(place)
    first = ranked[held - 1]
    second = ranked[min(np.searchsorted(ranked, first, "right") + held, n) - 1]
    side = (place > first).astype(int) + (place > second)
    parts = [order[side == each] for each in (2, 1, 0)]
    return parts if len(parts[0]) > 1 else split(n, share, None)


def with_every_label(parts: list[np.ndarray], labels: np.ndarray) -> list[np.ndarray]:
    """Move a row into training for each value of a column of `labels` that is only held out."""
    train, *held = parts
    for column in labels.T:
        for k, rows in enumerate(held):
            values, first = np.unique(column[rows], return_index=True)
            moved = first[~np.isin(values, column[train])][: len(rows) // 2]
            train, held[k] = np.append(train, rows[moved]), np.delete(rows, moved)
    return [train, *held]


def copies(
    hashes: np.ndarray, values: Callable[[np.ndarray], np.ndarray], sample: np.ndarray, tokens: bool
) -> np.ndarray | None:
    """A group for each row, if some rows are equal where chance would hardly make them so.

    Rows that are common, or that lie on a coarse grid, recur in fresh data too. They stay apart.
    """
    n = len(hashes)
    _, first, groups, sizes = np.unique(hashes, True, True, True)
    suspects = np.flatnonzero((sizes > 1) & (sizes <= max(3, n / 40)))
    if not len(suspects) or not (tokens or _has_room(sample, len(sizes))):
        return None
    # Evenly spaced columns of a wide row; but tokens depend on their neighbours.
    columns = slice(_COLUMNS) if tokens else slice(None, None, -(-sample.shape[1] // _COLUMNS))
    pieces = np.split(first[suspects], range(_PIECE, len(suspects), _PIECE))
    rows = np.concatenate([values(each)[:, columns] for each in pieces])
    own = sizes[suspects] * len(sample) / n
    copied = suspects[_log_chance(rows, own, sample[:, columns], tokens) < np.log(_CHANCE / n)]
    return np.where(np.isin(groups, copied), groups, n + np.arange(n)) if len(copied) else None


def _has_room(sample: np.ndarray, distinct: int) -> bool:
    """Whether the grid has many more cells than there are different rows."""
    cells = [c.std() / np.diff(np.unique(c)).min(initial=np.inf) for c in sample.T[:4096]]
    return bool(np.log1p(cells).sum() > np.log(distinct) + 1)


def _log_chance(rows: np.ndarray, own: np.ndarray, sample: np.ndarray, chained: bool) -> np.ndarray:
    """Of each row, by the rest of the sample: columns are independent, or a Markov chain."""

    def others(seen: np.ndarray, asked: np.ndarray) -> np.ndarray:
        seen = np.sort(seen)
        return (np.searchsorted(seen, asked, "right") - np.searchsorted(seen, asked) - own).clip(0)

    total = np.zeros(len(rows))
    for j in range(rows.shape[1]):
        if chained and j:
            pairs = others(sample[:, j - 1] + 1j * sample[:, j], rows[:, j - 1] + 1j * rows[:, j])
            chance = pairs / others(sample[:, j - 1], rows[:, j - 1]).clip(1)
        else:
            chance = others(sample[:, j], rows[:, j]) / len(sample)
        total += np.log(chance + 1e-300)
    return total


def strays(train: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Which of the rows to stop by lie far outside those trained on. Each would decide alone."""
    low, high = train.min(0), train.max(0)
    stray = ((abs(rows - (low + high) / 2) > 2 * (high - low)) & (high > low)).any(1)
    return stray & (stray.mean() < 0.5)
