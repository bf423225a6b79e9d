"""Few enough spins to list all their states."""

import torch
from torch import Tensor


def all_states(dim: int, device: torch.device | str = "cpu") -> Tensor:
    """`(2^dim, dim)`, of ±1 in float64."""
    bits = torch.arange(2**dim, device=device)[:, None] >> torch.arange(dim, device=device) & 1
    return bits.double() * 2 - 1
