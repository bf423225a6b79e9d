"""Values between the cells of a grid: linear, which is monotone, or cubic, which is accurate.

Past a wall the value is that at the wall, unless the axis is periodic.
"""

import math

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from driftwork.numerics.grids import Grid

Stencil = tuple[Tensor, Tensor]


def stencil(grid: Grid, x: Tensor, periodic: list[bool], order: int) -> Stencil:
    """Cells and weights, each `(n, (order + 1)^d)`."""
    cells, weights = x.new_zeros(len(x), 1, dtype=torch.long), torch.ones_like(x[:, :1])
    for axis, place in enumerate(((x - grid.lower) / grid.spacing - 0.5).T):
        index, weight = along_axis(place, grid.cells, periodic[axis], order)
        cells = (cells.unsqueeze(2) * grid.cells + index.unsqueeze(1)).flatten(1)
        weights = (weights.unsqueeze(2) * weight.unsqueeze(1)).flatten(1)
    return cells, weights


def read(values: Tensor, at: Stencil) -> Tensor:
    """The interpolated values at a stencil's points."""
    return (values.take(at[0]) * at[1]).sum(-1)


def shifted(grid: Grid, values: Tensor, shifts: Tensor, periodic: list[bool], order: int) -> Tensor:
    """`(k, cells)`: the values at every cell plus each of `shifts (k, d)`."""
    result = values.view(1, *grid.shape)
    for axis, steps in enumerate((shifts / grid.spacing).T):
        if not steps.any():
            continue
        places = (torch.arange(grid.cells).to(steps) + steps[:, None]).flatten()
        whole = bool((steps - steps.round()).abs().max() < 1e-9)
        places, degree = (places.round(), 0) if whole else (places, order)
        index, weight = along_axis(places, grid.cells, periodic[axis], degree)
        rows = result.movedim(axis + 1, 1)
        table = rows.reshape(len(rows) * grid.cells, -1)
        if len(rows) > 1:
            first = torch.arange(len(rows), device=index.device) * grid.cells
            index = index + first.repeat_interleave(grid.cells)[:, None]
        mixed = embedding_bag(index, table, per_sample_weights=weight, mode="sum")
        result = mixed.view(len(steps), *rows.shape[1:]).movedim(1, axis + 1)
    return result.flatten(1).expand(len(shifts), -1)


def along_axis(place: Tensor, cells: int, periodic: bool, order: int) -> Stencil:
    """Lagrange's weights at `place`, which counts cells."""
    place = place.nan_to_num(0.0) if periodic else place.nan_to_num(0.0).clamp(0, cells - 1)
    first = place.floor() - order // 2
    first = first if periodic else first.clamp(0, cells - 1 - order)
    u = place - first
    gaps, weights = [u - j for j in range(order + 1)], []
    for i in range(order + 1):
        divisor = math.prod(i - j for j in range(order + 1) if j != i)
        weights.append(math.prod(gaps[:i] + gaps[i + 1 :], start=torch.full_like(u, 1 / divisor)))
    index = first.long().unsqueeze(-1) + torch.arange(order + 1, device=place.device)
    return index % cells if periodic else index, torch.stack(weights, -1)


def hats(x: Tensor, knots: Tensor) -> Tensor:
    """Weights `(n, k)` that interpolate linearly between sorted knots, which may repeat."""
    passed = ((x.reshape(-1, 1) - knots[:-1]) / knots.diff()).nan_to_num(0.0).clamp(0, 1)
    return pad(passed, (1, 0), value=1.0) - pad(passed, (0, 1))
