"""What a column of numbers is like: its scale, its grid, its edges and its ties to the others."""

import math
from dataclasses import replace

import numpy as np

from driftwork.core.options import MAX_DIM
from driftwork.problems.data.codec import Derived, Numeric


def describe(column: int, values: np.ndarray) -> Numeric:
    """The scale is robust, or one wild value would flatten all the others."""
    seen, counts = np.unique(values, return_counts=True)
    (least, most), step = seen[[0, -1]].tolist(), _step(seen, len(values))
    # Values that crowd towards zero over many decades cannot be told apart on a linear scale.
    log = bool(least > 0 and not step and np.median(values) > 20 * np.quantile(values, 0.1))
    x = np.log(values) if log else values
    low, middle, high = np.quantile(x, [0.1, 0.5, 0.9]).tolist()
    scale = min(float(np.std(x - middle)), 2 * (high - low) or math.inf) or 1.0
    numeric = Numeric(column, middle, scale, least, most, step, log)
    # Spread evenly over their cells, so that ties do not look like an edge.
    even = np.sort(x + step * (np.random.RandomState(0).rand(len(x)) - 0.5))
    zero = least % step if step else 0.0
    floor = least if _is_edge(even) else zero if least >= 0 and not log else None
    piled = [bool(step and ends[0] > 1.5 * ends[1] + 5) for ends in (counts, counts[::-1])]
    return replace(
        numeric, floor=floor, ceiling=most if _is_edge(even[::-1]) else None, piled=piled
    )


def with_atom(column: int, values: np.ndarray, atom: float) -> Numeric:
    """An atom beyond all the other values, as at a cap, is their edge."""
    rest = describe(column, values[values != atom])
    ceiling = atom - rest.step if atom > rest.high and rest.ceiling is None else rest.ceiling
    floor = rest.floor
    if atom < rest.low and not rest.log:
        floor = max(atom + rest.step, -math.inf if floor is None else floor)
    return replace(rest, atom=atom, floor=floor, ceiling=ceiling)


def find_derived(
    conditions: list[Numeric], numeric: list[Numeric], rows: np.ndarray
) -> list[Derived]:
    """The numeric columns that are a linear function of conditions and of columns before them."""
    every = conditions + numeric
    if not 1 < len(every) < min(MAX_DIM, len(rows) / 2):
        return []
    x = rows[:, [each.column for each in every]]
    mean, std = x.mean(0), x.std(0) + 1e-300
    z = (x - mean) / std
    gram = z.T @ z / len(z)
    pivots = np.linalg.cholesky(gram + 1e-12 * np.eye(len(gram))).diagonal()
    free, found = np.flatnonzero(pivots > 3e-5), []
    for j in np.flatnonzero(pivots <= 3e-5):
        before = free[free < j]
        weights = np.linalg.solve(gram[np.ix_(before, before)], gram[before, j])
        used = before[abs(weights) > 1e-6]
        weights = np.linalg.solve(gram[np.ix_(used, used)], gram[used, j]) * std[j] / std[used]
        offset = float(mean[j] - weights @ mean[used])
        # One wild row can make any two columns look alike, so the others must agree too.
        error = abs(x[:, j] - offset - x[:, used] @ weights).max()
        tolerance = 1e-3 * min(std[j], np.ptp(np.quantile(x[:, j], [0.02, 0.98])))
        if j >= len(conditions) and len(used) and error < tolerance / 4:
            sources = [every[i].column for i in used]
            found.append(Derived(every[j], sources, weights.tolist(), offset, float(tolerance)))
    return found


def is_code(values: np.ndarray, others: np.ndarray) -> bool:
    """Whole numbers that matter to other columns, and no more alike for being next in order."""
    seen, group, counts = np.unique(values, return_inverse=True, return_counts=True)
    if (seen % 1).any() or 2 * len(seen) > len(values):
        return False
    # Ranks, so that no wild value decides. Ties share theirs.
    ranks = np.array([np.sort(each).searchsorted(each) for each in others.T], float)
    for column in ranks:
        means = np.bincount(group, column) / counts
        within = ((column - means[group]) ** 2).sum() / (len(values) - len(seen))
        noise, rough = within * np.mean(1 / counts), np.mean(np.diff(means) ** 2) / 2
        if rough > noise * (1.5 + 6 / len(seen) ** 0.5) and rough > 0.7 * means.var():
            return True
    return False


def _is_edge(ordered: np.ndarray) -> bool:
    """Whether the outermost values lie about as densely as the next ones. A tail thins out."""
    k = max(12, len(ordered) // 50)
    if len(ordered) <= 4 * k:
        return False
    return abs(ordered[k] - ordered[0]) < 1.8 * abs(ordered[2 * k] - ordered[k])


def _step(seen: np.ndarray, n: int) -> float:
    """Whole numbers are always on a grid; others only if enough rows tie for that to matter."""
    gaps = np.diff(seen)
    if not len(gaps):
        return 0.0
    if not (seen % 1).any() and abs(seen).max() < 2**53:
        return float(np.gcd.reduce(gaps.astype(np.int64)))
    if len(seen) > 0.9 * n or gaps.min() < 1e-6 * (seen[-1] - seen[0]):
        return 0.0
    step = (seen[-1] - seen[0]) / np.rint(gaps / gaps.min()).sum()
    places = (seen - seen[0]) / step
    return float(step) if abs(places - np.rint(places)).max() < 0.02 else 0.0
