"""The weight of a network's field against the mixture's, at each noise level."""

import torch
from torch import Tensor

KNOTS = 5


def products(target: Tensor, plain: Tensor, learned: Tensor) -> Tensor:
    """For each row, the three sums `(3, n)` that give the squared error of any blend."""
    error, change = target - plain, learned - plain
    return torch.stack([error * error, error * change, change * change]).sum(-1)


def squared_error(sums: Tensor, blend_weight: Tensor | float) -> Tensor:
    """|target - plain - `blend_weight` (learned - plain)|², from its `products`."""
    return sums[0] - 2 * blend_weight * sums[1] + blend_weight * blend_weight * sums[2]


def best_weight(sums: Tensor, weights: Tensor) -> Tensor:
    """At each knot, by least squares. A slight ridge leaves a tie to the mixture."""
    gram = weights.T * sums[2] @ weights
    gram += torch.eye(KNOTS).to(gram) * (1e-3 * gram.diagonal().mean() + 1e-9)
    return torch.linalg.solve(gram, sums[1] @ weights).clamp(0, 1)
