"""The debiased Sinkhorn divergence, and its gradient."""

from typing import Any

import torch
from torch import Tensor

from driftwork.numerics.transport.points import as_pair, as_weights
from driftwork.numerics.transport.sinkhorn import Coupling, sinkhorn


def sinkhorn_divergence(x: Any, y: Any, a: Any = None, b: Any = None, **options: Any) -> Tensor:
    """OT(x, y) - OT(x, x) / 2 - OT(y, y) / 2 (Feydy et al., 2019), zero only for equal sets.

    It takes the arguments of `sinkhorn`, and is differentiable in the points and the weights.
    """
    x, y = as_pair(x, y)
    first, second = (x, as_weights(a, x, "a")), (y, as_weights(b, y, "b"))

    def value(one: tuple[Tensor, Tensor], other: tuple[Tensor, Tensor]) -> Tensor:
        given = one[0], other[0], one[1], other[1]
        return _Value.apply(sinkhorn(*given, **options), *given)

    return (value(first, second) - (value(first, first) + value(second, second)) / 2).to(x.dtype)


class _Value(torch.autograd.Function):
    """At the optimum the plan may be held fixed, so no iteration is differentiated."""

    @staticmethod
    def forward(ctx: Any, found: Coupling, *_: Tensor) -> Tensor:
        ctx.found = found
        return found.a.new_tensor(found.value)

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        found, (outer,) = ctx.found, cotangents
        costs = found.costs
        on_x, on_y = torch.zeros_like(costs.x), torch.zeros_like(costs.y)
        for rows, shares in found.conditionals() if any(ctx.needs_input_grad[1:3]) else ():
            with torch.enable_grad():
                pair = costs.x[rows].detach().requires_grad_(), costs.y.detach().requires_grad_()
                between = costs.between(*pair)
            plan = (shares * found.a[rows, None]).to(between)
            on_x[rows], part = torch.autograd.grad(between, pair, plan)
            on_y += part
        return None, *(outer.to(each) * each for each in (on_x, on_y, *found.potentials))
