"""Pairing noise with data by optimal transport within a batch (Tong et al., 2024)."""

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

_BLOCK = 256
# A condition's weight in the cost, for each dimension: only near neighbours may trade noise.
_CONDITION = 100.0


def pair(noise: Tensor, x: Tensor, features: Tensor) -> Tensor:
    """`noise`, reordered to lie closest to `x`. The rows of `x` stay put, and so do their labels.

    Noise is traded only between rows with equal or nearby `features`. Otherwise each condition
    would be trained on its own part of the normal, and then sampled from the whole of it.
    """
    paired = []
    for x0, x1, tags in zip(*(each.split(_BLOCK) for each in (noise, x, features)), strict=True):
        cost = torch.cdist(x0, x1).square()
        if tags.shape[1]:
            cost += _CONDITION * x.shape[1] * torch.cdist(tags, tags).square()
        # With the noise in the rows, the search is twice as fast on clustered data.
        paired.append(x0[linear_sum_assignment(cost.cpu().numpy())[1].argsort()])
    return torch.cat(paired)
