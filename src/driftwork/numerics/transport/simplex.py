"""POT's network simplex on the few pairs that can matter, with a proof that no other does.

On 5,000 points that is twice as fast as giving it all pairs: see docs/benchmarks.md.
"""

import warnings

import numpy as np
import ot
import torch
from scipy.sparse import coo_array
from torch import Tensor

Array = np.ndarray
# Rows, columns, their masses, and whether that is the optimum.
SparsePlan = tuple[tuple[Array, ...], Array, bool]
_FIRST, _LATER, _ROUNDS, _TOLERANCE = 12, 4, 12, 1e-11


def cheapest(matrix: Array, a: Array, b: Array, likely: Tensor | None = None) -> SparsePlan:
    """`likely` marks the pairs to try first. Without it, all are tried at once.

    The simplex's tolerance is relative to the largest cost, so any far too large are cut.
    """
    matrix = matrix - matrix.min(1, keepdims=True)
    matrix -= matrix.min(0)
    cap, best = matrix.max(), None
    while True:
        scaled = np.minimum(matrix, cap)
        scaled /= cap or 1
        with warnings.catch_warnings(action="ignore"):
            pair, mass, solved = _priced(scaled, a, b, likely) or _dense(scaled, a, b)
        if best and matrix[pair].max() >= cap:
            return best
        best, used = (pair, mass, solved), matrix[pair].max()
        if not 0 < 1e5 * used < cap:
            return best
        cap = 1e4 * used


def least(reduced: Tensor, count: int = _FIRST) -> Tensor:
    """Marks the pairs that are among the least of their row or of their column."""
    marks = torch.zeros_like(reduced, dtype=torch.bool)
    for axis, size in enumerate(reduced.shape):
        marks.scatter_(axis, reduced.topk(min(count, size), axis, False, False).indices, True)
    return marks


def _dense(matrix: Array, a: Array, b: Array) -> SparsePlan:
    plan, log = ot.emd(a, b, matrix, 10**9, log=True)
    # Rounding in the weights leaves slivers on any pair at all.
    pair = (plan > 1e-14).nonzero()
    return pair, plan[pair], not log["warning"]


def _priced(matrix: Array, a: Array, b: Array, likely: Tensor | None) -> SparsePlan | None:
    """Add the pairs that the duals say would help, until there is none. None if that drags on."""
    if likely is None:
        return None
    # A staircase from corner to corner can carry the mass, so the first pairs allow a plan.
    order = np.argsort(np.concatenate([a.cumsum()[:-1], b.cumsum()[:-1]]), kind="stable")
    down = np.concatenate([[0], (order < len(a) - 1).cumsum()])
    likely[down, np.arange(len(down)) - down] = True
    reduced = torch.empty(matrix.shape, dtype=torch.float64)
    for _ in range(_ROUNDS):
        pair = tuple(likely.nonzero().T.numpy())
        plan, log = ot.emd(a, b, coo_array((matrix[pair], pair), matrix.shape), 10**9, log=True)
        if log["warning"]:
            return None
        np.subtract(matrix, log["u"][:, None], out=reduced.numpy())
        reduced.sub_(torch.from_numpy(log["v"])).masked_fill_(likely, torch.inf)
        if reduced.min() > -_TOLERANCE:
            used = plan.data > 1e-14
            return (plan.row[used].astype(int), plan.col[used].astype(int)), plan.data[used], True
        likely |= least(reduced, _LATER)
    return None
