"""What maximum entropy starts from: samples, a density or paths, all seen as weighted draws."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from driftwork.core.results import Draws

Reward = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Ensemble:
    """Draws are `(n, d)`, or `(n, times, d)` for paths.

    Attributes:
        draw: Gives draws, weighted to the base, and warnings about them. If `steerable`, it takes
            them from the base times exp(reward), and is otherwise given no reward.
        example: A few draws, on which a user's function can be tried.
        escapes: Whether a reward outgrows the base's tails, so that their product has no total.
    """

    draw: Callable[[Reward | None, torch.Generator], tuple[Draws, list[str]]]
    example: Tensor
    names: list[str]
    steerable: bool = False
    escapes: Callable[[Reward], bool] = lambda reward: False
