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


def distance_bound(x: Tensor, y: Tensor) -> float:
    """W2 on a line. Elsewhere a lower bound on it, since that between samples is far too large."""
    by_axis = math.hypot(
        *(wasserstein(first, second) for first, second in zip(x.T, y.T, strict=True))
    )
    return max(by_axis, gaussian_map(x, y).distance)
