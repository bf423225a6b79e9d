"""Whether draws have the centre and the spread of real rows within each group of them."""

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

FEWEST_ROWS, _MOST_RATIO, _MOST_SHIFT = 20, 1.25, 0.25


@dataclass(frozen=True)
class Mismatch:
    """The draws' spread over that of the real rows, and their shift in units of the latter."""

    group: str
    column: int
    ratio: float
    shift: float


def worst_mismatch(
    drawn: np.ndarray, real: np.ndarray, groups: Iterable[tuple[str, np.ndarray, np.ndarray]]
) -> Mismatch | None:
    """`groups` are names with masks of both sets. None if no fault is large and beyond chance."""
    worst, most, count = None, 0.0, 0
    for name, ours, theirs in groups:
        if min(ours.sum(), theirs.sum()) < FEWEST_ROWS:
            continue
        y = real[theirs]
        # Under heavy tails one far draw would decide everything.
        x = drawn[ours].clip(y.min(0), y.max(0))
        chance, std = math.sqrt(1 / len(x) + 1 / len(y)), y.std(0) + 1e-6
        deviation = abs(y - y.mean(0))
        ratio = abs(x - x.mean(0)).mean(0) / (deviation.mean(0) + 1e-6)
        shift = (x.mean(0) - y.mean(0)) / std
        error = chance * np.maximum(deviation.std(0) / (deviation.mean(0) + 1e-6), 0.75)
        uneven = np.maximum(ratio - _MOST_RATIO, 1 / _MOST_RATIO - ratio) / error
        excess = np.maximum(uneven, (abs(shift) - _MOST_SHIFT) / chance) * (std > 1e-5)
        count, i = count + 2 * len(excess), int(excess.argmax())
        if excess[i] > most:
            worst, most = Mismatch(name, i, float(ratio[i]), float(shift[i])), excess[i]
    return worst if worst and most > math.sqrt(2 * math.log(10 * count)) else None
