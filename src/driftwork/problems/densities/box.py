"""Bounds on each coordinate, and the map from all of R^d into them."""

import math
from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

# In nats, left free at both ends of the range of floats: room for a few sums and products.
_HEADROOM = 8
# Draws that span 26 orders of magnitude are suspect, unless their density is clearly falling.
_SPRAWL, _FALL = 60, 0.5
# Draws that come within a tenth of float32's largest number have run into it.
_NEAR = 0.1


def into_bounds(z: Tensor, lower: Tensor, upper: Tensor) -> tuple[Tensor, Tensor]:
    """By exp or sigmoid, entry by entry: the values, and the logarithms of their slopes."""
    below, above = lower.isfinite(), upper.isfinite()
    both, one = below & above, below ^ above
    # Unused branches get harmless values: torch.where passes on a NaN gradient from either.
    width = torch.where(both, upper - lower, 1.0)
    # From the nearer bound, whose digits the farther one would swamp.
    from_below = below & ~(above & (z > 0))
    edge = torch.where(from_below, lower, upper.nan_to_num(posinf=0.0))
    sign, most = torch.where(from_below, 1.0, -1.0), _log_largest(z.dtype)
    x = torch.where(one, edge + sign * z.clamp_max(most).exp(), z)
    x = torch.where(both, edge + sign * width * (sign * z).sigmoid(), x)
    in_interval = width.log() + functional.logsigmoid(z) + functional.logsigmoid(-z)
    # Where x can grow no further, the slope falls again, which leads a sampler back.
    slope = torch.where(both, in_interval, (z - 2 * (z - most).relu()) * one)
    lower, upper = lower.detach(), upper.detach()
    return x.clamp(lower.nextafter(upper), upper.nextafter(lower)), slope


def saturated(x: Tensor, lower: Tensor, upper: Tensor, dtype: torch.dtype) -> Tensor:
    """Which entries `dtype` cannot tell from a bound, or from infinity."""
    x, limits, edges = x.double(), torch.finfo(dtype), torch.stack([lower, upper]).double()
    margin = 8 * limits.eps * edges.abs() + limits.tiny * math.exp(_HEADROOM)
    touching = (edges.isfinite() & ((x - edges).abs() <= margin)).any(0)
    return touching | (x.abs().log() > _log_largest(dtype) - _HEADROOM)


def never_ends(log_density: Callable[[Tensor], Tensor], z: Tensor, axis: int) -> bool:
    """Whether draws `z`, of the logarithm of a distance, stretch on until the density overflows.

    A tail like 1 / x is flat in z. It has no finite integral, but a power of x that overflows in
    the user's formula ends it, long before x itself would.
    """
    column = z[:, axis]
    sprawls = column.max() - column.min().clamp_min(0) > _SPRAWL
    # The formula may be in float32, whatever it is given.
    if not sprawls and abs(column.max() - _log_largest(torch.float32) - _HEADROOM) > _NEAR:
        return False
    last = z[column.argmax()].repeat(2, 1)
    last[1, axis] += _HEADROOM
    return not -math.inf < float(log_density(last).detach().diff()) < -_FALL


def _log_largest(dtype: torch.dtype) -> float:
    return math.log(torch.finfo(dtype).max) - _HEADROOM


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
