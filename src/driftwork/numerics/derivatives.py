"""Gradients of functions that may not depend on their argument, and descent along them."""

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


def minimise(loss: Callable[[], Tensor], weights: list[Tensor], iterations: int) -> None:
    """By L-BFGS, in place."""
    optimiser = torch.optim.LBFGS(
        weights, max_iter=iterations, tolerance_change=1e-12, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimiser.zero_grad()
        # A trial that leaves the energy's domain is only too long a step.
        (value := loss()).backward(inputs=weights)
        if not value.isfinite():
            optimiser.zero_grad()
        return value.detach().nan_to_num(1e30, 1e30, 1e30)

    optimiser.step(closure)


def jumps(function: Callable[[Tensor], Tensor], x: Tensor) -> bool:
    """Whether, between some of the points `x`, it changes where its gradient does not."""
    shares = torch.linspace(0, 1, 513).to(x)[:, None, None]
    line = x[:32].lerp(x[-32:], shares)
    values = function(line.flatten(0, 1)).detach().view(len(line), -1)
    slopes = gradient(function, line.flatten(0, 1)).view_as(line)
    missed = values.diff(dim=0) - ((slopes[1:] + slopes[:-1]) / 2 * line.diff(dim=0)).sum(-1)
    return bool((missed.abs().amax(0) > 0.02 * (values.amax(0) - values.amin(0)) + 1e-9).sum() > 1)
