"""The two inner loops of `sde`, compiled.

Compiling the network alone gains nothing, since a call costs as much as it saves. So one call
takes several steps, and one call goes forwards and backwards through a piece of the gradient pass.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

# u from the weights, rows of the time table, points and features.
PureField = Callable[[Sequence[Tensor], Tensor, Tensor, Tensor | None], Tensor]
# Steps in a stride, and points in a piece of the gradient pass.
STRIDE, PIECE = 10, 8192
# The patterns would move a bias into its product, where it costs more than in the activation.
_OPTIONS: dict[str, Any] = {"pattern_matcher": False}
_ON_A_CPU: dict[str, Any] = {"cpp_wrapper": True, "cpp.enable_floating_point_contract_flag": "fast"}


def even_length(total: int, most: int) -> int:
    """A length of pieces that leaves few steps over, because those are not compiled."""
    most = min(most, total)
    return min(range(most, most // 2, -1), key=lambda length: total % length)


class Fused:
    """Each method takes `whole=False` for a last, short piece, which would be compiled anew."""

    def __init__(self, field: PureField, weights: Sequence[Tensor]) -> None:
        self.field, self.weights = field, weights
        options = _OPTIONS | (_ON_A_CPU if weights[0].is_cpu else {})
        self._stride = torch.compile(_stride, dynamic=False, options=options)
        self._pull = torch.compile(_pull, dynamic=False, options=options)

    def stride(self, *given: Tensor, whole: bool) -> tuple[Tensor, Tensor]:
        """From rows, variances, points and normals: the next states, and -log dP⁰/dPᵘ."""
        return (self._stride if whole else _stride)(self.field, self.weights, *given)

    def pull(self, *given: Tensor | None, whole: bool) -> tuple[Tensor, list[Tensor]]:
        """The gradient of Σ cotangent · log dP⁰/dPᵘ, in the rows and in the weights."""
        weights = [each.detach() for each in self.weights]
        return (self._pull if whole else _pull)(self.field, weights, *given)  # type: ignore[arg-type]


def _stride(field: PureField, weights: Sequence[Tensor], *given: Tensor) -> tuple[Tensor, Tensor]:
    rows, variance, x, noise = given
    states, cost = [], torch.zeros_like(x)
    for row, v, normals in zip(rows, variance, noise, strict=True):
        u = field(weights, row, x, None)
        half = v.sqrt() * normals + v / 2 * u
        x, cost = x + half + v / 2 * u, cost + u * half
        states.append(x)
    return torch.stack(states), cost.sum(-1)


def _pull(
    field: PureField,
    weights: list[Tensor],
    rows: Tensor,
    v: Tensor,
    x: Tensor,
    features: Tensor | None,
    means: Tensor,
    after: Tensor,
    cotangent: Tensor,
) -> tuple[Tensor, list[Tensor]]:
    def total(rows: Tensor, weights: list[Tensor]) -> Tensor:
        u = field(weights, rows, x, features)
        return (u * ((v * u.detach() - (after - means)) * cotangent)).sum()

    return torch.func.grad(total, (0, 1))(rows, weights)
