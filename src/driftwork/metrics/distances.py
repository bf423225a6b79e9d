"""Distances between sets of samples."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from driftwork.core.random import normal


def sliced_wasserstein(x: Tensor, y: Tensor, generator: torch.Generator, slices: int = 64) -> float:
    """The root mean square of W2 over random directions, for two `(n, d)` sets of equal size."""
    directions = functional.normalize(normal((slices, x.shape[1]), x, generator), dim=-1)
    first, second = ((directions @ each.to(x).T).sort(-1).values for each in (x, y))
    return float((first - second).square().mean().sqrt())


def mmd(x: Tensor, y: Tensor, bandwidth: float) -> float:
    """√(E[k(x, x′) + k(y, y′) - 2 k(x, y)]): maximum mean discrepancy (Gretton et al., 2012).

    k is the mean of Gaussian kernels of `bandwidth` and a quarter of it. This is the plain
    V-statistic, so that two samples of one law give a positive floor.
    """

    def mean_kernel(a: Tensor, b: Tensor) -> Tensor:
        exponent = torch.cdist(a, b).square_().mul_(-0.5 / bandwidth**2)
        return sum((exponent * f).clamp_min_(-30).exp_().double().mean() for f in (1, 16)) / 2  # type: ignore[return-value]

    square = mean_kernel(x, x) + mean_kernel(y, y) - 2 * mean_kernel(x, y)
    return float(square.clamp_min(0).sqrt())


def rank_gap(x: np.ndarray, y: np.ndarray) -> float:
    """The largest gap between the distribution functions of two sets of numbers (Kolmogorov's)."""
    both = np.concatenate([x, y])
    first, second = (np.searchsorted(np.sort(each), both, "right") / len(each) for each in (x, y))
    return float(abs(first - second).max())
