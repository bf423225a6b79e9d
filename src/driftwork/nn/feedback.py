"""A feedback control u(t, x): a linear law that changes with time, plus an MLP."""

import torch
from torch import Tensor, nn
from torch.nn import functional

_WAVES = 6


class FeedbackNetwork(nn.Module):
    """It starts at u = 0. What depends on time alone is a row of a table, as in `ControlNetwork`.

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
