"""A control network u(t, x) whose dependence on time is computed once for a whole grid."""

from collections.abc import Callable, Sequence
from typing import Any, Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from driftwork.numerics.fused import Fused
from driftwork.numerics.sde import Control

Activation = Literal["silu", "gelu"]


class ControlNetwork(nn.Module):
    """An MLP of the point, shifted by a Fourier embedding of time. It starts at u = 0.

    Args:
        width, depth, activation: Of the hidden layers, as in Zhang and Chen (2022).
        linear: Add a(t) ⊙ x, which a narrow MLP cannot supply in many dimensions.
        gated: Add b(t) ⊙ s(x), if the feature has a second `dim` columns that hold s.
    """

    frequencies: Tensor
    _fused: Fused | None = None

    def __init__(
        self, dim: int, width: int, depth: int, activation: Activation, linear: bool, gated: bool
    ) -> None:
        super().__init__()
        self.activation = getattr(functional, activation)
        self.linear = linear
        self.register_buffer("frequencies", torch.linspace(0.1, 100, width), persistent=False)
        self.time = nn.Linear(2 * width, width)
        self.shift = nn.Linear(width, width)
        self.gates = nn.Linear(width, dim * (linear + gated)) if linear or gated else None
        self.first = nn.Linear(dim, width, bias=False)
        self.hidden = nn.ModuleList(nn.Linear(width, width) for _ in range(depth - 1))
        self.last = nn.Linear(width, dim)
        for layer in filter(None, [self.last, self.gates]):
            nn.init.zeros_(layer.weight)
            nn.init.zeros_(layer.bias)
        # Looked up once: in a loop of small products, going through modules costs a tenth.
        layers = (self.first, *self.hidden, self.last)
        self._weights = [each for layer in layers for each in layer.parameters()]

    def on_grid(
        self, times: Tensor, feature: Callable[[int, Tensor], Tensor] | None = None
    ) -> Control:
        """The control at `times (K,)` in [0, 1]. Its feature's first `dim` columns are added."""
        phase = times.unsqueeze(-1) * self.frequencies
        embedding = self.activation(self.time(torch.cat([phase.sin(), phase.cos()], -1)))
        table = torch.cat([head(embedding) for head in filter(None, [self.shift, self.gates])], -1)

        # Mixed precision wraps `forward`, which the compiled loops would pass by.
        fused = None if "forward" in vars(self) else self._fused
        return Control(table, self, self._weights, feature, fused)

    def compile(self, *args: Any, **kwargs: Any) -> None:
        """Compile the loops that call it, and not the network alone."""
        self._fused = Fused(self._field, self._weights)

    def forward(self, row: Tensor, x: Tensor, feature: Tensor | None) -> Tensor:
        """u, from a row of the table that `on_grid` makes."""
        return self._field(self._weights, row, x, feature)

    def _field(
        self, weights: Sequence[Tensor], row: Tensor, x: Tensor, feature: Tensor | None
    ) -> Tensor:
        first, *layers = weights
        width, dim = first.shape
        h = functional.linear(x, first).add_(row[..., :width])
        for weight, bias in zip(layers[::2], layers[1::2], strict=True):
            h = self.activation(h)
            # Compiled, the bias joins the next activation's kernel.
            h = (
                h @ weight.T + bias
                if torch.compiler.is_compiling()
                else functional.linear(h, weight, bias)
            )
        if self.linear:
            h = h.addcmul(row[..., width : width + dim], x)
        if feature is None:
            return h
        h = h + feature[..., :dim]
        return h.addcmul(row[..., -dim:], feature[..., dim:]) if feature.shape[-1] > dim else h
