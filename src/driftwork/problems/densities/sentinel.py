"""A constant, such as -1e30, that a user's function returns in place of -inf."""

from collections.abc import Callable

import torch
from torch import Tensor

# This far below the highest log-density, a value holds no mass. It admits log(p + 1e-300).
_NEGLIGIBLE = 500.0
# Relative: other terms, such as a log-prior, may have been added to the constant.
_TOLERANCE = 1e-3


def find_sentinel(function: Callable[[Tensor], Tensor], x: Tensor) -> float | None:
    """The commonest log-density at the points `x`, if it is negligible and the same nearby."""
    values = function(x)
    x, values = x[values.isfinite()], values[values.isfinite()]
    if not len(x):
        return None
    levels, counts = values.unique(return_counts=True)
    level = float(levels[counts.argmax()])
    if counts.max() < 2 or level + _TOLERANCE * abs(level) > levels[-1] - _NEGLIGIBLE:
        return None
    # Points that crowd against a bound share a value too, but lose it a little way inside.
    nearby = x[values == level][:16].lerp(x[values.argmax()], 0.01)
    return level if (function(nearby) == level).double().mean() > 0.5 else None


def zeroed(values: Tensor, sentinel: float) -> Tensor:
    """The log-densities `values`, with -inf in place of `sentinel`."""
    near = (values.double() - sentinel).abs() <= _TOLERANCE * abs(sentinel)
    return values.masked_fill(near, -torch.inf)
