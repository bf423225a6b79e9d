"""Distances between sets of samples."""

import torch
from torch import Tensor
from torch.nn import functional

from driftwork.core.random import normal


def sliced_wasserstein(x: Tensor, y: Tensor, generator: torch.Generator, slices: int = 64) -> float:
    """The root mean square of W2 over random directions, for two `(n, d)` sets of equal size."""
    directions = functional.normalize(normal((slices, x.shape[1]), x, generator), dim=-1)
    first, second = ((directions @ each.to(x).T).sort(-1).values for each in (x, y))
    return float((first - second).square().mean().sqrt())
