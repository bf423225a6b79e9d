"""Whether draws are copies of training rows, judged against rows that the model never saw."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

_RATIO, _EXCESS = 1 / 3, 0.1


@dataclass(frozen=True)
class Nearness:
    """Of `n` rows: the median distance to the nearest training row, and the share of copies.

    A copy is three times nearer to one training row than to any other (Yoon et al., 2023). The
    distance alone would also accuse a model whose draws are merely smoother than the data.
    """

    distance: float
    copies: float
    n: int

    def bound(self, z: float) -> float:
        """Wilson's bound on the share of copies, `z` standard errors away."""
        pseudo = z * z / self.n
        spread = z * math.sqrt((self.copies * (1 - self.copies) + pseudo / 4) / self.n)
        return (self.copies + pseudo / 2 + spread) / (1 + pseudo)


def nearness(sets: Sequence[Tensor], train: Iterable[Tensor]) -> list[Nearness]:
    """Of each set, in one pass over `train`, which comes in pieces and must hold no row twice."""
    x = torch.cat([*sets])
    nearest = x.new_full((len(x), 2), 1e30)
    for piece in train:
        # In few dimensions rows lie so close that float32 would round their distances away.
        kind = torch.float64 if x.shape[1] < 32 else x.dtype
        for part in piece.split(max(1, 2**22 // len(x))):
            distances = torch.cat([nearest, torch.cdist(x.to(kind), part.to(kind))], 1)
            nearest = distances.topk(2, largest=False).values
    return [
        Nearness(float(one.median()), float((one < _RATIO * two).double().mean()), len(one))
        for one, two in (part.T for part in nearest.split([*map(len, sets)]))
    ]


def memorised(draws: Nearness, held_out: Nearness) -> bool:
    """Whether the draws hold more copies than fresh data would: by a tenth, and beyond chance."""
    return draws.copies > held_out.copies + _EXCESS and draws.bound(-2) > held_out.bound(2)
