"""The kernel exp(logits), with each row scaled to a largest entry of one, kept as memory allows."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from driftwork.numerics.transport.costs import Costs
from driftwork.numerics.transport.scaling import Array

# Smaller entries would make denormal products, which are slow on a CPU.
_FLOOR = -55.0
_SPARSE_SHARE, _SPARSE_FROM = 0.06, 2**17


class Dense:
    """The first blocks that fit in `memory` bytes are kept, and the rest made in every sweep.

    Attributes:
        top: What was taken off each row's logits.
        reach: How far the columns may be scaled before the floor would show.
        exact: False if entries were left out.
        small: The logits are known to be so small that they need no shift and no floor.
    """

    reach, exact = 10.0, True

    def __init__(
        self, costs: Costs, logits: Callable[[slice], Tensor], a: Tensor, memory: float, small: bool
    ) -> None:
        self.logits, self.a, self.blocks, self.small = logits, a, [*costs.blocks()], small
        self.room = int(min(memory // (len(costs.y) * a.element_size()), len(a)))
        self.kept: list[Tensor] = []
        self.top = torch.zeros_like(a, dtype=torch.float64)

    def sweep(self, v: Array) -> tuple[Array, Array]:
        scaling = torch.from_numpy(v).to(self.a)
        sums, columns = torch.empty_like(self.a), torch.zeros_like(scaling)
        # Both products are taken while a block is in the cache.
        for index, rows in enumerate(self.blocks):
            block = self.kept[index] if index < len(self.kept) else self._made(rows)
            columns.addmv_(block.T, self.a[rows] / torch.mv(block, scaling, out=sums[rows]))
        return sums.cpu().numpy().astype(float), columns.cpu().numpy().astype(float)

    def _made(self, rows: slice) -> Tensor:
        block = self.logits(rows)
        if not self.small:
            self.top[rows] = top = block.amax(1)
            block = block.sub_(top.unsqueeze(1)).clamp_min_(_FLOOR)
        block = block.to(self.a.dtype).exp_()
        if min(rows.stop, len(self.a)) <= self.room:
            self.kept.append(block)
        return block


class Sparse:
    """Only the entries above exp(-`depth`), in SciPy, which is quick on small products."""

    reach, exact = 12.0, False

    def __init__(
        self, costs: Costs, logits: Callable[[slice], Tensor], a: Tensor, depth: float
    ) -> None:
        from scipy.sparse import csr_array

        self.a, m = a.numpy(), len(costs.y)
        self.top = torch.empty_like(a, dtype=torch.float64)
        counts, columns, values = [np.zeros(1, np.int64)], [], []
        for rows in costs.blocks():
            block = logits(rows)
            self.top[rows] = top = block.amax(1)
            places = np.flatnonzero(block.numpy() > (top - depth).numpy()[:, None])
            count = np.diff(np.searchsorted(places, np.arange(len(block) + 1) * m))
            row = np.repeat(np.arange(len(block)), count)
            values.append(np.exp(block.numpy().take(places) - top.numpy()[row], dtype=self.a.dtype))
            counts.append(count)
            columns.append((places - row * m).astype(np.int32))
        starts = np.concatenate(counts).cumsum().astype(np.int32)
        entries = np.concatenate(values), np.concatenate(columns), starts
        self.matrix = csr_array(entries, (len(a), m))
        self.transposed = self.matrix.T

    def sweep(self, v: Array) -> tuple[Array, Array]:
        sums = self.matrix @ v.astype(self.a.dtype)
        return sums.astype(float), (self.transposed @ (self.a / sums)).astype(float)


def kernel_of(
    costs: Costs, column: Tensor, epsilon: float, a: Tensor, memory: float, depth: float
) -> Dense | Sparse:
    """Sparse, if a few rows show that to be cheaper."""
    n, m, logits = len(costs.x), len(costs.y), costs.logits(column, epsilon)
    if costs.spread > 4 * epsilon and a.device.type == "cpu" and n * m >= _SPARSE_FROM:
        some = logits(slice(0, n, n // 47 + 1))
        share = float((some > some.amax(1, keepdim=True) - depth).float().mean())
        size = share * n * m * 2 * (4 + a.element_size())
        if share < _SPARSE_SHARE and size <= max(memory, 4096 * (n + m)):
            return Sparse(costs, logits, a, depth)
    small = costs.bounded and costs.largest / epsilon + float(column.abs().max()) < -_FLOOR
    return Dense(costs, logits, a, memory, small)
