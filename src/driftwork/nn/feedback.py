"""Networks of a time and a point: the default feedback control, and the user's own."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from driftwork.nn.own import own_network

_WAVES = 6


class OwnField(nn.Module):
    """The user's `module(dim, outputs, **kwargs)`, called on `t (n, 1)` and `x (n, dim)`.

    It is in eval mode, since a drift must be a function of t and x alone.
    """

    def __init__(self, module: Any, kwargs: Any, dim: int, outputs: int, horizon: float) -> None:
        super().__init__()
        self.horizon, example = horizon, (torch.zeros(2, 1), torch.zeros(2, dim))
        self.network = own_network(module, kwargs, (dim, outputs), example, (2, outputs)).eval()

    def table(self, shares: Tensor) -> Tensor:
        return self.horizon * shares[:, None]

    def field_weights(self) -> list[Tensor]:
        return [each for each in self.parameters() if each.requires_grad]

    def forward(self, t: Tensor, x: Tensor) -> Tensor:
        """`x` may have any leading axes, along which `t` broadcasts."""
        rows = t.expand(*x.shape[:-1], 1).flatten(0, -2), x.flatten(0, -2)
        # The SDE loop differentiates in t, which the network is free to ignore.
        return self.network(*rows).unflatten(0, x.shape[:-1]) + 0 * t


class FeedbackNetwork(nn.Module):
    """A linear law that changes with time, plus an MLP. It starts at u = 0.

    What depends on time alone is computed once, as a row of `table`.

    Args:
        period: Of each coordinate that is an angle, and zero for the others.
    """

    centre: Tensor
    spread: Tensor
    turn: Tensor

    def __init__(self, period: Tensor, outputs: int, width: int) -> None:
        super().__init__()
        self.angles, self.width = bool(period.any()), width
        self.register_buffer("centre", torch.zeros_like(period))
        self.register_buffer("spread", torch.ones_like(period))
        self.register_buffer("turn", (torch.pi * 2 / period).nan_to_num(posinf=0.0))
        self.shape = len(period) * (1 + self.angles), outputs
        self.time = nn.Sequential(nn.Linear(2 * _WAVES, width), nn.SiLU())
        self.shifts = nn.Linear(width, 3 * width)
        self.law = nn.Linear(width, (self.shape[0] + 2) * outputs)
        self.first = nn.Linear(self.shape[0], width, bias=False)
        self.hidden = nn.Linear(width, width, bias=False)
        self.last = nn.Linear(width, outputs, bias=False)
        for each in (self.law.weight, self.law.bias, self.last.weight):
            nn.init.zeros_(each)

    def table(self, shares: Tensor) -> Tensor:
        """A row for each share of the horizon. Controls change fastest near its end."""
        clocks = torch.stack([shares, -(1.01 - shares).log() / 4.6], -1).unsqueeze(-1)
        waves = (clocks * torch.arange(1, _WAVES + 1, device=shares.device) * 2).cos()
        embedding = self.time(waves.flatten(1))
        return torch.cat([self.shifts(embedding), self.law(embedding)], -1)

    def field_weights(self) -> list[Tensor]:
        return [self.first.weight, self.hidden.weight, self.last.weight]

    def forward(self, row: Tensor, x: Tensor) -> Tensor:
        z, (inputs, outputs) = (x - self.centre) / self.spread, self.shape
        if self.angles:
            phase = x * self.turn
            z = torch.cat([z.where(self.turn == 0, phase.sin()), phase.cos()], -1)
        gain, first, second, size, bias, law = row.split(
            [*[self.width] * 3, outputs, outputs, inputs * outputs], -1
        )
        h = functional.silu(first.addcmul(functional.linear(z, self.first.weight), 1 + gain))
        h = functional.silu(functional.linear(h, self.hidden.weight) + second)
        linear = z @ law.reshape(*row.shape[:-2], inputs, outputs) + bias
        return linear.addcmul(functional.linear(h, self.last.weight), 1 + size)
