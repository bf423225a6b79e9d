"""Monotone maps that give each column of moved points the law that it should have.

Gaussian components cannot afford an edge, a skew or a grid in every column. These cost no rows.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from driftwork.numerics.transport.exact import quantile_map

_KNOTS = 400


@dataclass(frozen=True)
class Margins:
    """For each of the `columns`, quantiles `(2, knots)`: as they are, and as they should be."""

    columns: list[int]
    quantiles: Tensor

    def __call__(self, x: Tensor) -> Tensor:
        x = x.clone()
        for column, (found, wanted) in zip(self.columns, self.quantiles, strict=True):
            x[:, column] = quantile_map(x[:, column], found, wanted)[:, 0]
        return x


def fit_margins(moved: Tensor, goal: Tensor, rows: float) -> Margins:
    """For the columns that differ by more than fits to that many `rows` would by chance."""
    first, second = (each.T.sort().values.contiguous() for each in (moved, goal))
    gaps = torch.searchsorted(first, second, right=True).double() / len(moved)
    gaps -= torch.arange(1, len(goal) + 1, device=goal.device) / len(goal)
    # Kolmogorov's bound, less what fitting each column's mean and spread takes off it.
    chance = 0.7 * math.sqrt(math.log(40 * len(first)) / 2 * (1 / rows + 1 / len(moved)))
    outside = ((first < second[:, :1]) | (first > second[:, -1:])).double().mean(1)
    columns = ((gaps.abs().amax(1) > 0.01 + chance) | (outside > 0.002 + 4 / rows)).nonzero()[:, 0]
    # Closer together in the tails.
    shares = (1 - torch.linspace(0, math.pi, _KNOTS).cos()).to(moved) / 2
    both = [q[columns][:, (shares * (q.shape[1] - 1)).round().long()] for q in (first, second)]
    return Margins(columns.tolist(), torch.stack(both, 1))
