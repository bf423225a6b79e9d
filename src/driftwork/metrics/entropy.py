"""What entropy production needs of a set of points: its entropy, and how far it has moved."""

import math

import torch
from scipy.spatial import KDTree
from torch import Tensor

from driftwork.numerics.transport.bures import gaussian_map
from driftwork.numerics.transport.exact import wasserstein

_NEIGHBOUR = 10


def surprisals(x: Tensor) -> Tensor:
    """-log p at each point, from its distance to a neighbour, up to a constant of n and d alone."""
    scale = torch.linalg.cholesky(torch.atleast_2d(x.T.cov()))
    z = torch.linalg.solve_triangular(scale, x.T, upper=False).T.cpu().numpy()
    distance = torch.from_numpy(KDTree(z).query(z, [_NEIGHBOUR + 1])[0][:, 0]).to(x)
    return x.shape[1] * distance.log() + scale.diagonal().log().sum()


def change_bias(before: Tensor, after: Tensor) -> float:
    """About that of a difference of mean `surprisals`, which falls as n^(-1/d), from eighths."""
    whole = surprisals(after).mean() - surprisals(before).mean()
    pairs = zip(before.tensor_split(8), after.tensor_split(8), strict=True)
    parts = sum(surprisals(second).mean() - surprisals(first).mean() for first, second in pairs) / 8
    return float(parts - whole) / (8 ** (1 / before.shape[1]) - 1)


def distance_bound(x: Tensor, y: Tensor) -> float:
    """W2 on a line. Elsewhere a lower bound on it, since that between samples is far too large."""
    by_axis = math.hypot(*map(wasserstein, x.T, y.T))
    return max(by_axis, gaussian_map(x, y).distance)
