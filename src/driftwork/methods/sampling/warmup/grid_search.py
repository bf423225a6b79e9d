"""A search of a whole grid for narrow modes, which a few dimensions allow.

A spike changes the density out to about six of its own widths. A node there stands above its
neighbours, whatever the shape of the density around it, and a climb from that node finds the spike.
"""

import math

import torch
from torch import Tensor

from driftwork.core.target import Target
from driftwork.methods.sampling.warmup.ascent import climb
from driftwork.methods.sampling.warmup.modes import Mode, catalogue
from driftwork.numerics.mixture import Mixture

# Nodes along each axis, by dimension, in whole blocks. They are evaluated with no gradient.
NODES = {1: 100_000, 2: 1000, 3: 100}
# In standard deviations. Past the knee the nodes spread out, as a spike shows from farther away
# where the rest of the density is low.
_REACH, _KNEE = 8.0, 3.0
_END = math.asinh(_REACH / _KNEE)
_CANDIDATES, _BLOCK = 256, 5


def grid_maxima(target: Target, overall: Mixture) -> Tensor:
    """The highest and the sharpest local maxima of a grid over the one Gaussian `overall`."""
    shape, mean, scale = (NODES[target.dim],) * target.dim, overall.mean[0], overall.scale[0]
    line = _KNEE * torch.linspace(-_END, _END, shape[0], dtype=mean.dtype).sinh().to(mean)

    def nodes_of(ticks: Tensor) -> Tensor:
        return mean.addmm(torch.cartesian_prod(*[ticks] * target.dim).view(-1, target.dim), scale.T)

    # Blocks whose middle has no density are left out: a function that raises there is very slow.
    middles = line[_BLOCK // 2 :: _BLOCK]
    inside = target(nodes_of(middles)).isfinite().view((len(middles),) * target.dim)
    for axis in range(target.dim):
        inside = inside.repeat_interleave(_BLOCK, axis)
    nodes, grid = nodes_of(line), mean.new_full(shape, -torch.inf)
    grid[inside] = target(nodes[inside.flatten()]).double()

    around = torch.full_like(grid, -torch.inf)
    for axis in range(target.dim):
        around = around.maximum(grid.roll(1, axis)).maximum(grid.roll(-1, axis))
    rows = (grid > around).flatten().nonzero()[:, 0]
    # A thin ridge gives many maxima: high ones along its crest, and sharp ones in its tails.
    log_probs, count = grid.flatten()[rows], min(len(rows), _CANDIDATES)
    chosen = [each.topk(count).indices for each in (log_probs, log_probs - around.flatten()[rows])]
    return nodes[rows[torch.cat(chosen).unique()]]


def add_spikes(
    target: Target, modes: list[Mode], starts: Tensor, overall: Mixture, explored: Tensor
) -> bool:
    """Add to `modes` those that `starts` climb to. False if there are too many to list."""
    if not len(starts):
        return True
    cell = overall.scale[0] * 2 * _KNEE * _END / NODES[target.dim]
    listed = catalogue(target, modes, *climb(target, starts, cell), cell)
    # No Gaussian fits a spike with a flat top and sheer sides. Annealing widens this one.
    log_prob, row = target(starts).max(0)
    usual = float(target(explored).quantile(0.9))
    if log_prob > max([usual, *(mode.log_prob for mode in modes)]) + 1:
        modes.append(Mode.at(starts[row], cell, float(log_prob)))
    return listed
