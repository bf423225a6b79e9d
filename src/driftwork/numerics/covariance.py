"""Covariance factors estimated from few particles in many dimensions."""

import torch
from torch import Tensor


def refine_scale(scale: Tensor, centred: Tensor, weight: Tensor) -> Tensor:
    """Update a lower-triangular factor `(d, d)` towards the weighted covariance of `(n, d)` points.

    The estimate is made in the coordinates that `scale` whitens, and there each kind of entry is
    shrunk by its own sampling noise (Ledoit and Wolf, 2004). Repeated updates thus reach any
    conditioning, where shrinking towards a fixed diagonal would wash out the narrow directions.
    `weight` sums to one, or a little less for points that a robust fit has discounted.
    All three may have a leading axis of components.
    """
    identity = torch.eye(scale.shape[-1], dtype=torch.float64, device=scale.device)
    z = torch.linalg.solve_triangular(scale.double(), identity, upper=False) @ centred.double().mT
    weight = weight.double().unsqueeze(-2)
    z = torch.where(weight > 0, z, 0.0)
    variance = (weight * z.square()).sum(-1, keepdim=True).clamp_min(1e-12)
    z = z * variance.rsqrt()
    weighed = weight * z
    spread = weighed * z

    correlation = weighed @ z.mT * (1 - identity)
    noise = (spread @ spread.mT - _total(weight.square()) * correlation.square()) * (1 - identity)
    correlation = correlation * _signal_share(_total(noise), _total(correlation.square()))

    centre = variance.log().mean(-2, keepdim=True)
    deviation, noise = variance.log() - centre, _total((spread - weight).square())
    log_variance = centre + deviation * _signal_share(noise, _total(deviation.square()))
    return scale.double() @ (
        (log_variance / 2).exp() * torch.linalg.cholesky(identity + correlation)
    )


def _total(matrices: Tensor) -> Tensor:
    return matrices.sum((-2, -1), keepdim=True)


def _signal_share(noise: Tensor, total: Tensor) -> Tensor:
    # The cap keeps the correlation matrix positive definite however few the points.
    return (1 - noise / total.clamp_min(1e-300)).clamp(0, 0.999)


def cholesky_of_rows(rows: Tensor) -> Tensor:
    """The Cholesky factor of rowsᵀ rows, by QR so that the condition number is not squared."""
    upper = torch.linalg.qr(rows, mode="r").R
    return (upper * upper.diagonal().sign().unsqueeze(-1)).T


def validated_covariance(centred: Tensor, held_out: Tensor) -> tuple[Tensor, Tensor]:
    """Variances `(d,)` and axes `(d, d)`, one in each row, regularised as `held_out` prefers.

    The choices are to add a level to all variances, or to set to it those below a multiple of it.
    """
    wide = centred.double()
    variance, vectors = torch.linalg.eigh(wide.T @ wide / len(wide))
    variance, seen = variance.clamp_min(0), (held_out.double() @ vectors).square().mean(0)
    size = torch.maximum(variance.mean(), seen.median()).clamp_min(1e-12)
    levels = torch.logspace(-10, 0.5, 85).to(wide).unsqueeze(-1) * size
    flattened = [variance.where(variance > k * levels, levels) for k in (1, 3, 10, 30, 100)]
    options = torch.cat([variance + levels, *flattened])
    cost = (seen / options + options.log()).sum(-1) * len(held_out) / 2
    # Chance alone would favour some of so many choices, so the plain estimate gets a start.
    cost[0] -= 2
    return options[cost.argmin()].to(centred), vectors.T.contiguous().to(centred)
