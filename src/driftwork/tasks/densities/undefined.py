"""Whether points at which a density is undefined, by NaN or by an error, have hidden mass.

They count as zero density. That is right at a true edge of the support and harmless in a far tail,
so each is judged by how the density behaves on the way from the draws to it.
"""

import math

import torch
from torch import Tensor

from driftwork.core.random import normal, stream, uniform
from driftwork.core.target import LogDensity, Target
from driftwork.methods.sampling.warmup.ascent import climb
from driftwork.numerics.scan import scan_points
from driftwork.problems.densities.base import Density

# An error spoils its whole batch, so each undefined point costs a call of its own.
_RAYS, _HALVINGS, _CLIMBS, _ITERATIONS = 128, 24, 256, 30
# In nats below the draws, where a density underflows. Formulas often give mere noise beyond it.
_DEEPEST = -math.log(torch.finfo(torch.float64).tiny)


@torch.no_grad()
def undefined_warnings(density: Density, target: Target, x: Tensor) -> list[str]:
    """From equally weighted draws `x`."""

    def log_density(points: Tensor) -> Tensor:
        """NaN wherever it is undefined."""
        values = torch.cat([density(part) for part in points.split(density.batch)])
        return values.where(values != torch.inf, torch.nan)

    if (share := _share_beside(log_density, x)) > 0.002:
        fault = f"at {share:.1%} of the points right beside the draws, where it has not fallen off"
    elif density.function and (hidden := _hidden_peak(log_density, target, x, density)) is not None:
        point = [float(f"{each:.3g}") for each in density.to_user(hidden)[0, :8].tolist()]
        fault = f"around {point}, and it does not fall on the way there, so a mode may be hidden"
    else:
        return []
    cause = " ".join(density.errors())
    return [
        f"The density gave {'an error or NaN' if cause else 'NaN'} {fault}. Such points count as "
        f"zero density; if that is meant, return -inf there. {cause}".strip()
    ]


def _share_beside(log_density: LogDensity, x: Tensor) -> float:
    """Of short steps from the draws. One counts as far as the density at its border is left."""
    moved = x + 0.3 * (x.roll(1, 0) - x.roll(2, 0))
    lost = log_density(moved).isnan()
    if not lost.any():
        return 0.0
    start, end = x[lost][:_RAYS], moved[lost][:_RAYS]
    left = (log_density(_border(log_density, start, end)) - log_density(start)).exp()
    return float(lost.double().mean() * left.nan_to_num(1.0).clamp_max(1).mean())


def _hidden_peak(
    log_density: LogDensity, target: Target, x: Tensor, density: Density
) -> Tensor | None:
    """An undefined point at which the density, if it went on, would be as high as at a draw.

    With no further mode, a density falls along every ray from its centre. Where a ray meets the
    border and the fall has stopped, a parabola through the last values is followed as far again.
    """
    generator = stream(0, "undefined", device=x.device)
    ends = _undefined_points(log_density, target, x, generator)
    if not len(ends):
        return None
    candidates = torch.cat([x, x.mean(0, keepdim=True)])
    log_probs = log_density(candidates).nan_to_num(-torch.inf, neginf=-torch.inf)
    centre, lowest = candidates[log_probs.argmax()], log_probs[:-1].quantile(0.001)
    # A little off the place itself: the neck of a funnel is high, but holds no mass.
    ends = ends + 0.01 * _width(x) * normal(ends.shape, x, generator)
    nearer = ends
    for _ in range(4):
        # A region is usually defined by a few coordinates, and the rest only hide the slope.
        trial = nearer.where(uniform(ends.shape, x, generator) < 0.5, centre)
        nearer = trial.where(log_density(trial).isnan()[:, None], nearer)
    ends = torch.cat([ends, nearer[(nearer != ends).any(-1)]])
    border = _border(log_density, centre.expand_as(ends), ends)
    ray = border - centre

    h = max(torch.finfo(x.dtype).eps, density.resolution) ** 0.25
    last, before, earlier = (log_density(border - k * h * ray).double() for k in range(3))
    slope = (3 * last - 4 * before + earlier) / (2 * h)
    curvature = (last - 2 * before + earlier) / h**2
    t = torch.linspace(0, 1, 65).to(last)[:, None]
    peak, place = (last + slope * t + curvature * t**2 / 2).max(0)
    points = border + t[place].to(x) * ray
    levelling = slope > (last - log_probs.max()).clamp_max(0)
    # A ray also climbs the flank of a curved ridge, but there the gradient leads back inside.
    uphill = target.with_score(border)[1] * _width(x) ** 2
    step = h * uphill * (ray.norm(dim=-1) / uphill.norm(dim=-1))[:, None]
    outward = log_density(border + step.nan_to_num(0.0)).isnan() | (last == last.max())
    found = levelling & outward & (place > 0) & (peak > lowest) & (last > lowest - _DEEPEST)
    points = points[found][last[found].argsort(descending=True)]
    hidden = points[log_density(points).isnan()] if len(points) else points
    return hidden[:1] if len(hidden) else None


def _undefined_points(
    log_density: LogDensity, target: Target, x: Tensor, generator: torch.Generator
) -> Tensor:
    """From a scan, and from climbs, which lead into a hole that a scan would miss."""
    scanned = x.median(0).values + _width(x) * scan_points(x[0], generator)
    values, met = log_density(scanned), [scanned[:0]]

    def with_score(points: Tensor) -> tuple[Tensor, Tensor]:
        before, (value, score) = target.undefined, target.with_score(points)
        if target.undefined > before:
            met.append(points[value == -torch.inf])
        return value, score

    watched = Target(target, target.dim, with_score=with_score, dtype=x.dtype, device=x.device)
    if len(starts := scanned[values.isfinite()][:_CLIMBS]):
        climb(watched, starts, _width(x).diag(), _ITERATIONS)
    climbed = torch.cat(met)
    climbed = climbed[torch.randperm(len(climbed), generator=generator, device=x.device)[:_RAYS]]
    return torch.cat([scanned[values.isnan()][-_RAYS:], climbed])


def _border(log_density: LogDensity, inner: Tensor, outer: Tensor) -> Tensor:
    """The last point from `inner` towards `outer` at which the density is defined."""
    for _ in range(_HALVINGS):
        middle = (inner + outer) / 2
        lost = log_density(middle).isnan()[:, None]
        inner, outer = inner.where(lost, middle), middle.where(lost, outer)
    return inner


def _width(x: Tensor) -> Tensor:
    """About a standard deviation of each coordinate, whatever its tails."""
    return 1.5 * (x - x.median(0).values).abs().median(0).values
