"""Box-shaped supports: the map from all of R^d onto one, and finding one that was not declared."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional

_FAR = 1e7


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
        """Points strictly inside, by exp or sigmoid, and the log-Jacobian of each."""
        if not self.bounded:
            return z, z.new_zeros(len(z))
        lower, upper = self.lower.to(z), self.upper.to(z)
        below, above = lower.isfinite(), upper.isfinite()
        both, one = below & above, below ^ above
        # Unused branches get harmless values: torch.where passes on a NaN gradient from either.
        width = torch.where(both, upper - lower, 1.0)
        edge = torch.where(below, lower, upper.nan_to_num(posinf=0.0))
        exponent = z.clamp_max(80)
        x = torch.where(one, edge + torch.where(below, 1.0, -1.0) * exponent.exp(), z)
        x = torch.where(both, edge + width * z.sigmoid(), x)
        in_interval = width.log() + functional.logsigmoid(z) + functional.logsigmoid(-z)
        log_jacobian = torch.where(both, in_interval, torch.where(z > 80, -z, z) * one).sum(-1)
        return x.clamp(lower.nextafter(upper), upper.nextafter(lower)), log_jacobian


def find_walls(
    log_density: Callable[[Tensor], Tensor], box: Box, scanned: Tensor, generator: torch.Generator
) -> Box:
    """Tighten `box` to the walls, square to the axes, beyond which the density is zero.

    A wall counts only if it stands in one place for several points of the support, has mass
    near it, and has zero density at every point tried behind it.
    """
    values = log_density(scanned)
    inside = scanned[values.isfinite()]
    if not len(inside) or values.isfinite().all():
        return box
    anchors = inside[values[values.isfinite()].argsort(descending=True)[:24:6]]
    bounds = torch.stack([box.lower, box.upper])
    for side, direction in enumerate((-1.0, 1.0)):
        axes = bounds[side].isinf().nonzero()[:, 0]
        far = _moved(anchors[:1], axes, anchors.new_full((1, len(axes)), direction * _FAR))
        axes = axes[~log_density(far).isfinite()] if len(axes) else axes
        if len(axes):
            wall, sound = _bisect(log_density, anchors, axes, direction)
            sound &= (direction * (inside[:, axes] - wall) <= 0).all(0)
            for index in sound.nonzero()[:, 0].tolist():
                if _nothing_behind(
                    log_density, inside, axes[index], wall[index], direction, generator
                ):
                    bounds[side, axes[index]] = wall[index]
    return Box(*bounds)


def _moved(anchors: Tensor, axes: Tensor, positions: Tensor) -> Tensor:
    """Each anchor once for each axis, moved along that axis to its entry of `positions`."""
    points = anchors.unsqueeze(1).repeat(1, len(axes), 1)
    points[:, torch.arange(len(axes)), axes] = positions
    return points.flatten(0, 1)


def _bisect(
    log_density: Callable[[Tensor], Tensor], anchors: Tensor, axes: Tensor, direction: float
) -> tuple[Tensor, Tensor]:
    """Where the density ends along each axis, and whether that looks like a wall."""

    def at(positions: Tensor) -> Tensor:
        return log_density(_moved(anchors, axes, positions)).view_as(positions)

    start = anchors[:, axes]
    inner, outer = start, torch.full_like(start, direction * _FAR)
    for _ in range(80):
        middle = (inner + outer) / 2
        finite = at(middle).isfinite()
        inner, outer = torch.where(finite, middle, inner), torch.where(finite, outer, middle)
    walls = inner.round(decimals=12) + 0.0
    # A density that only underflows has already fallen to nothing well before its end.
    fall = at(start) - at(inner.lerp(start, 0.01))
    return walls[0], (walls == walls[0]).all(0) & (fall < 80).any(0)


def _nothing_behind(
    log_density: Callable[[Tensor], Tensor],
    inside: Tensor,
    axis: Tensor,
    wall: Tensor,
    direction: float,
    generator: torch.Generator,
) -> bool:
    n = max(256, 8192 // inside.shape[1])
    points = inside[torch.randint(len(inside), (n,), generator=generator).to(inside.device)]
    points[:, axis] = wall + direction * torch.logspace(-5, 5, n).to(points)
    return not log_density(points).isfinite().any()
