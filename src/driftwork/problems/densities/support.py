"""Finding bounds that a user's density has but was not declared with."""

import torch
from torch import Tensor

from driftwork.core.random import normal, uniform
from driftwork.core.target import LogDensity
from driftwork.problems.densities.box import Box

_FAR = 1e7


def find_walls(
    log_density: LogDensity, box: Box, scanned: Tensor, generator: torch.Generator
) -> Box:
    """Tighten `box` to the walls, square to the axes, beyond which the density is zero.

    A wall counts only if it stands in one place for several points of the support, has mass
    near it, and has zero density at every point tried behind it.
    """
    values = log_density(scanned)
    if not values.isfinite().any() or not values.isneginf().any():
        return box
    inside = _spread(log_density, box, scanned[values.isfinite()], generator)
    # A single chord of a ball would pass for a wall.
    anchors = inside[log_density(inside).argsort(descending=True)[:24:6]]
    if len(anchors) < 4:
        return box
    bounds = torch.stack([box.lower, box.upper])
    for side, direction in enumerate((-1.0, 1.0)):
        axes = bounds[side].isinf().nonzero()[:, 0]
        far = _moved(anchors[:1], axes, anchors.new_full((1, len(axes)), direction * _FAR))
        axes = axes[log_density(far).isneginf()] if len(axes) else axes
        if len(axes):
            wall, sound = _bisect(log_density, anchors, axes, direction)
            sound &= (direction * (inside[:, axes] - wall) <= 0).all(0)
            for axis, place in zip(axes[sound], wall[sound], strict=True):
                if _nothing_behind(log_density, inside, axis, place, direction, generator):
                    bounds[side, axis] = place
    return Box(*bounds)


def leaks(log_density: LogDensity, declared: Box, box: Box, x: Tensor) -> bool:
    """Whether any of the points `x`, moved to just behind a wall that was found, has density."""
    x = x[: max(64, 8192 // x.shape[1])]
    for walls, given, way in [(box.lower, declared.lower, -1), (box.upper, declared.upper, 1)]:
        for axis in (walls != given).nonzero()[:, 0].tolist():
            moved, step = x.clone(), 0.02 * x[:, axis].std() + 1e-6 * walls[axis].abs()
            moved[:, axis] = walls[axis] + way * step
            if log_density(moved).isfinite().any():
                return True
    return False


def _spread(
    log_density: LogDensity, box: Box, inside: Tensor, generator: torch.Generator
) -> Tensor:
    """More points of the support, by random steps of every size from the few that are known."""
    for _ in range(6):
        if len(inside) >= 256:
            break
        x = inside[torch.randint(len(inside), (512,), generator=generator, device=inside.device)]
        x = x + normal(x.shape, x, generator) * 10 ** (5 * uniform((512, 1), x, generator) - 3)
        x = x[((box.lower < x) & (x < box.upper)).all(-1)]
        inside = torch.cat([inside, x[log_density(x).isfinite()]]) if len(x) else inside
    return inside


def _moved(anchors: Tensor, axes: Tensor, positions: Tensor) -> Tensor:
    """Each anchor once for each axis, moved along that axis to its entry of `positions`."""
    points = anchors.unsqueeze(1).repeat(1, len(axes), 1)
    points[:, torch.arange(len(axes)), axes] = positions
    return points.flatten(0, 1)


def _bisect(
    log_density: LogDensity, anchors: Tensor, axes: Tensor, direction: float
) -> tuple[Tensor, Tensor]:
    """Where the density ends along each axis, and whether that looks like a wall."""

    def at(positions: Tensor) -> Tensor:
        return log_density(_moved(anchors, axes, positions)).view_as(positions)

    start = anchors[:, axes]
    inner, outer = start, torch.full_like(start, direction * _FAR)
    for _ in range(80):
        middle = (inner + outer) / 2
        finite = ~at(middle).isneginf()
        inner, outer = torch.where(finite, middle, inner), torch.where(finite, outer, middle)
    walls = inner.round(decimals=12) + 0.0
    # A density that only underflows has already fallen to nothing well before its end.
    fall = at(start) - at(inner.lerp(start, 0.01))
    # At a tiny scale, the rounding would move the wall into the mass.
    kept = (walls - inner).abs() < 1e-4 * (start - inner).abs()
    return walls[0], (walls == walls[0]).all(0) & ((fall < 80) & kept).any(0)


def _nothing_behind(
    log_density: LogDensity,
    inside: Tensor,
    axis: Tensor,
    wall: Tensor,
    direction: float,
    generator: torch.Generator,
) -> bool:
    n = max(256, 8192 // inside.shape[1])
    points = inside[torch.randint(len(inside), (n,), generator=generator, device=inside.device)]
    points[:, axis] = wall + direction * torch.logspace(-5, 5, n).to(points)
    return bool(log_density(points).isneginf().all())
