"""Gradients of functions that may not depend on their argument."""

from collections.abc import Callable

import torch
from torch import Tensor


def gradient(function: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """Of the sum of a function's values, whether or not autograd is on."""
    with torch.enable_grad():
        value = function(x := x.detach().requires_grad_()).sum()
        if not value.requires_grad:
            return torch.zeros_like(x)
        return torch.autograd.grad(value, x, materialize_grads=True)[0]
