"""A function to be minimised over a box."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass
class Objective:
    """Methods work in the unit cube. NaN counts as infinitely high."""

    function: Callable[[Tensor], Tensor]
    lower: Tensor
    upper: Tensor
    evaluations: int = 0

    def place(self, z: Tensor) -> Tensor:
        return self.lower.lerp(self.upper, z.clamp(0, 1))

    def __call__(self, z: Tensor) -> Tensor:
        self.evaluations += z.numel() // z.shape[-1]
        values = self.function(self.place(z).flatten(0, -2)).view(z.shape[:-1])
        return values.nan_to_num(torch.inf, torch.inf, -torch.inf)
