"""The options of `objective=`."""

import math

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.objective import Objective
from driftwork.core.options import Dimension, Function
from driftwork.core.random import stream, uniform
from driftwork.problems.checked import tried
from driftwork.problems.densities.base import per_coordinate


class PythonObjective:
    """The user's `function`, from `(n, dim)` to `(n,)`, in the box from `lower` to `upper`."""

    def __init__(
        self,
        *,
        function: Function,
        dim: Dimension,
        lower: float | list[float],
        upper: float | list[float],
    ) -> None:
        low = per_coordinate(lower, dim, "objective.lower")
        high = per_coordinate(upper, dim, "objective.upper")
        if function is None or not (low < high).all():
            raise InputError(
                "It needs objective.function, and objective.lower below objective.upper."
            )
        x = low.lerp(high, uniform((dim + 31, dim), low, stream(0)))
        self.given = Objective(tried(function, "objective.function", (len(x),), x), low, high)


class Rastrigin(PythonObjective):
    """Σ (xᵢ - 1)² + 10 - 10 cos 2πxᵢ: a well at each whole number, and 0 at (1, ..., 1)."""

    def __init__(self, *, dim: Dimension = 5) -> None:
        def rugged(x: Tensor) -> Tensor:
            return ((x - 1).square() + 10 - 10 * torch.cos(math.tau * x)).sum(-1)

        super().__init__(function=rugged, dim=dim, lower=-5.12, upper=5.12)
