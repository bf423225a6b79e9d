"""Sinkhorn's iteration on any positive kernel, sped up by Anderson's extrapolation.

With the rows scaled exactly, the log-scalings of the columns climb a concave dual function. An
extrapolated step that fails to climb it is taken back, so this converges wherever Sinkhorn does.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Array = np.ndarray
# From the columns' scaling v to K v, and Kᵀ (a / K v).
Sweep = Callable[[Array], tuple[Array, Array]]
_MEMORY = 10


@dataclass(frozen=True)
class Scaling:
    """The plan diag(a / `row_sums`) K diag(exp `log_v`), and the L1 error of its columns."""

    log_v: Array
    row_sums: Array
    error: float
    iterations: int


def scale(
    sweep: Sweep, a: Array, b: Array, tolerance: float, most: int, reach: float, noise: float
) -> Scaling:
    """Iterate until the error is within `tolerance`, or a log-scaling has gone past `reach`.

    `noise` is the relative rounding error of a sweep.
    """
    # A column far too light to matter is left alone.
    negligible = 1e-3 * tolerance / len(b)
    log_b = np.log(b + negligible)
    steps, changes = np.zeros((2, _MEMORY, len(b)))
    gram = np.zeros((_MEMORY, _MEMORY))
    x = plain = last = np.zeros(len(b))
    known, dual, damping, count = 0, -np.inf, 1.0, 0
    while True:
        v, count = np.exp(x), count + 1
        rows, columns = sweep(v)
        columns = columns * v
        error = float(np.abs(columns - b).sum())
        # einsum, because a threaded BLAS would fight with torch's threads.
        now = np.einsum("j,j", b, x) - np.einsum("i,i", a, np.log(rows))
        if count > 1 and x is not plain and not now >= dual - noise and count < most:
            x, damping = plain, damping / 2
            continue
        if not error > tolerance or count >= most or np.abs(x).max() > reach:
            return Scaling(x, rows, error, count)
        residual = np.clip(log_b - np.log(columns + negligible), -reach / 2, reach / 2)
        dual, before, plain = now, plain, x + residual
        x = plain
        if count > 1:
            slot, size, known = known % _MEMORY, min(known + 1, _MEMORY), known + 1
            steps[slot], changes[slot] = plain - before, residual - last
            gram[slot] = gram[:, slot] = np.einsum("kj,j", changes, b * changes[slot])
            system = gram[:size, :size] + np.diag(1e-6 * gram.diagonal()[:size] + 1e-300)
            mix = np.linalg.solve(system, np.einsum("kj,j", changes[:size], b * residual))
            jump = np.einsum("k,kj", mix, steps[:size])
            x = plain - jump * min(damping, reach / 4 / (np.abs(jump).max() + 1e-300))
            damping = min(1.0, damping * 1.3)
        last = residual
