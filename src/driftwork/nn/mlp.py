"""A residual MLP for a field on vectors."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

CLOCK = 16
_WAVES = 64


def setting(t: Tensor, context: Tensor) -> Tensor:
    """The context, after `CLOCK` features of the time that resolve the noise on a log scale.

    Without a context, one time `(1, 1)` for all the rows gives one row.
    """
    level = (1.0005 - t).log() / 2
    phases = torch.cat([t, level], -1).unsqueeze(-1) * torch.arange(4, device=t.device).exp2()
    clock = torch.cat([phases.sin(), phases.cos()], -1).flatten(1)
    n, features = context.shape
    return torch.cat([clock.expand(n, -1), context], -1) if features else clock


class ResidualMLP(nn.Module):
    """`(t, x, context)` to a vector like x, which starts at zero.

    An MLP learns fine detail slowly, so it also sees Fourier features of x (Tancik et al., 2020).
    Each is damped as the noise at time t damps it in the density.

    Args:
        dim, context: The lengths of a row of x, and of its context.
        width, depth: The size and the number of the residual blocks.
    """

    frequencies: Tensor

    def __init__(self, dim: int, context: int, width: int, depth: int) -> None:
        super().__init__()
        directions = functional.normalize(torch.randn(dim, _WAVES), dim=0)
        # In more than a few dimensions, short waves mostly help to memorise.
        top = math.log10(32) * min(1, 4 / dim**2)
        self.register_buffer("frequencies", directions * torch.logspace(0, top, _WAVES))
        self.first = nn.Linear(dim + 2 * _WAVES, width)
        self.setting = nn.Sequential(nn.Linear(CLOCK + context, 64), nn.SiLU())
        self.modulate = nn.Linear(64, width * depth)
        self.blocks = nn.ModuleList(nn.Linear(width, width) for _ in range(depth))
        self.last = nn.Linear(width, dim)
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)

    def forward(self, t: Tensor, x: Tensor, context: Tensor) -> Tensor:
        # In bfloat16 the phase of a short wave would be noise.
        with torch.autocast(x.device.type, enabled=False):
            phases = x @ self.frequencies
        damping = 1 / (1 + (1 - t).square() * self.frequencies.square().sum(0))
        h = self.first(torch.cat([x, phases.sin() * damping, phases.cos() * damping], -1))
        gains = self.modulate(self.setting(setting(t, context))).chunk(len(self.blocks), -1)
        for block, gain in zip(self.blocks, gains, strict=True):
            h = h + block(functional.silu(h) * (1 + gain))
        return self.last(functional.silu(h))
