"""Weighted points, as users give them."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from driftwork.core.errors import InputError


def as_tensor(values: Any, name: str) -> Tensor:
    """Real numbers in float32 or float64. `name` is for the message if they are not."""
    try:
        given = values if isinstance(values, Tensor) else torch.from_numpy(np.array(values))
    except (TypeError, ValueError) as error:
        raise InputError(f"{name} must be an array of numbers.") from error
    if given.is_complex():
        raise InputError(f"{name} must hold real numbers.")
    return given if given.dtype in (torch.float32, torch.float64) else given.double()


def as_points(values: Any, name: str, dim: int | None = None) -> Tensor:
    """`(n, d)` finite numbers. A flat array is n points on a line."""
    x = as_tensor(values, name)
    x = x.unsqueeze(-1) if x.ndim == 1 else x
    if x.ndim != 2 or not x.numel() or x.shape[1] != (dim or x.shape[1]):
        raise InputError(f"{name} must have the shape (n, {dim or 'd'}), not {tuple(x.shape)}.")
    if not x.detach().abs().max() < torch.inf:
        raise InputError(f"{name} holds NaN or infinity.")
    return x


def as_pair(x: Any, y: Any) -> tuple[Tensor, Tensor]:
    """Two sets in one space, on one device, and in the finer of their precisions."""
    x = as_points(x, "x")
    y = as_points(y, "y", x.shape[1])
    dtype = torch.promote_types(x.dtype, y.dtype)
    return x.to(dtype), y.to(x.device, dtype)


def as_weights(values: Any, x: Tensor, name: str) -> Tensor:
    """In float64, scaled to sum to one. With none, they are equal."""
    if values is None:
        return x.new_full((len(x),), 1 / len(x), dtype=torch.float64)
    weight = as_tensor(values, name).to(x.device, torch.float64)
    if weight.shape != (len(x),):
        raise InputError(f"{name} must have the shape ({len(x)},), not {tuple(weight.shape)}.")
    if not (weight.min() >= 0 and 0 < weight.sum() < torch.inf):
        raise InputError(f"{name} must be finite, never negative, and not all zero.")
    return weight / weight.sum()


def moments(x: Tensor, weight: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and covariance in float64, under weights that sum to one."""
    mean = weight @ x.double()
    centred = x - mean
    return mean, (centred.T * weight) @ centred
