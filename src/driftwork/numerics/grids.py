"""Regular grids of cells. Values on one are flat, in C order, and in float64."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor


@dataclass(frozen=True)
class Grid:
    """`cells` along each axis, from `lower (d,)` to `upper (d,)`. Values sit at their centres."""

    lower: Tensor
    upper: Tensor
    cells: int

    @property
    def shape(self) -> tuple[int, ...]:
        return (self.cells,) * len(self.lower)

    @property
    def spacing(self) -> Tensor:
        return (self.upper - self.lower) / self.cells

    @cached_property
    def axes(self) -> Tensor:
        """`(d, cells)`."""
        centres = torch.arange(self.cells).to(self.lower) + 0.5
        return self.lower[:, None] + self.spacing[:, None] * centres

    @cached_property
    def points(self) -> Tensor:
        return torch.stack(torch.meshgrid(*self.axes, indexing="ij"), -1).flatten(0, -2)

    def holds(self, x: Tensor) -> Tensor:
        return ((x >= self.lower) & (x <= self.upper)).all(-1)

    def cell_of(self, x: Tensor) -> Tensor:
        """The nearest one."""
        index = ((x - self.lower) / self.spacing).long().clamp(0, self.cells - 1)
        return sum(index[..., -1 - k] * self.cells**k for k in range(len(self.lower)))  # type: ignore[return-value]

    def deposit(self, x: Tensor, weight: Tensor) -> Tensor:
        """The weight in each cell."""
        return self.cell_of(x).bincount(weight, math.prod(self.shape))

    def at_edge(self, depth: int = 1) -> Tensor:
        """Whether each cell lies within `depth` of a wall."""
        inner = (self.points - self.lower).minimum(self.upper - self.points) / self.spacing
        return inner.amin(-1) < depth

    def faces(self) -> tuple[Tensor, Tensor]:
        """The cells below and above each face that is not a wall, each `(d, faces)`."""
        index = torch.arange(math.prod(self.shape), device=self.lower.device).view(self.shape)
        below = [index.narrow(k, 0, self.cells - 1).flatten() for k in range(index.ndim)]
        return torch.stack(below), torch.stack(below) + index.new_tensor(index.stride())[:, None]
