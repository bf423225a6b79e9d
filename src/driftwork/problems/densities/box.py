"""Bounds on each coordinate, and the map from all of R^d into them."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional


def into_bounds(z: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """By exp or sigmoid, entry by entry: the values, and the logarithms of their slopes."""
    below, above = lower.isfinite(), upper.isfinite()
    both, one = below & above, below ^ above
    # Unused branches get harmless values: torch.where passes on a NaN gradient from either.
    width = torch.where(both, upper - lower, 1.0)
    edge = torch.where(below, lower, upper.nan_to_num(posinf=0.0))
    x = torch.where(one, edge + torch.where(below, 1.0, -1.0) * z.clamp_max(80).exp(), z)
    x = torch.where(both, edge + width * z.sigmoid(), x)
    in_interval = width.log() + functional.logsigmoid(z) + functional.logsigmoid(-z)
    slope = torch.where(both, in_interval, torch.where(z > 80, -z, z) * one)
    lower, upper = lower.detach(), upper.detach()
    return x.clamp(lower.nextafter(upper), upper.nextafter(lower)), slope


class Box(nn.Module):
    """Bounds for each coordinate, either of which may be infinite."""

    lower: Tensor
    upper: Tensor

    def __init__(self, lower: Tensor, upper: Tensor) -> None:
        super().__init__()
        self.register_buffer("lower", lower)
        self.register_buffer("upper", upper)
        self.bounded = bool((lower.isfinite() | upper.isfinite()).any())

    def forward(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """Points strictly inside, and the log-Jacobian of each."""
        if not self.bounded:
            return z, torch.zeros_like(z[:, 0])
        x, terms = into_bounds(z, self.lower.to(z), self.upper.to(z))
        return x, terms.sum(-1)

    def saturated(self, z: Tensor, dtype: torch.dtype) -> Tensor:
        """Which points map to where `dtype` cannot tell them from a bound, or from infinity."""
        x, limits = self(z)[0].double(), torch.finfo(dtype)
        edges = torch.stack([self.lower, self.upper]).unsqueeze(1)
        margin = 8 * limits.eps * edges.abs() + math.exp(0.8 * math.log(limits.tiny))
        touching = (edges.isfinite() & ((x - edges).abs() <= margin)).any(0)
        return (touching | ((self.lower.isfinite() ^ self.upper.isfinite()) & (z > 60))).any(-1)
