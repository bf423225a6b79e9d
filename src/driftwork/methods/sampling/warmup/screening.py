"""A search for modes whose basins are too small for a few hundred climbs to hit.

A point where the target is far above what the known modes explain lies in an unknown basin.
Testing that takes one evaluation, so millions of points can be screened and only the best climbed.
"""

import math

import torch
from torch import Tensor

from driftwork.core.random import normal
from driftwork.core.target import Target
from driftwork.methods.sampling.warmup.ascent import climb
from driftwork.methods.sampling.warmup.modes import Mode, catalogue
from driftwork.numerics.mixture import Mixture

_BATCH, _LEAST_BATCHES, _MOST_BATCHES = 2**15, 12, 96
_CLIMBED = 32
_NOTABLE = 0.005


def screen_for_modes(
    target: Target, modes: list[Mode], scale: Tensor, generator: torch.Generator
) -> tuple[bool, float]:
    """Add to `modes` for as long as modes that are rarely hit suggest that there are more.

    Returns whether they can still be listed, and the share of the mass found only in the last
    third of a search that ran out. By Good and Turing's argument, about as much is still missing.
    """
    most = min(_MOST_BATCHES, math.ceil(3e6 / (len(modes) * target.dim**2)))
    hits = torch.zeros(0, device=scale.device)
    found_in = [0] * len(modes)
    for batch in range(1, most + 1):
        x = _among(modes, generator).to(target.dtype)
        explained, owner = _explained(modes, x)
        excess = (target(x) - explained).nan_to_num(-torch.inf)
        best = excess.topk(_CLIMBED)
        counts = owner.bincount(minlength=len(modes))
        hits = counts + torch.nn.functional.pad(hits, (0, len(modes) - len(hits)))

        starts = x[best.indices[best.values > 3]]
        if len(starts) and not catalogue(target, modes, *climb(target, starts, scale), scale):
            return False, 0.0
        found_in += [batch] * (len(modes) - len(found_in))
        share = hits.new_tensor([mode.log_mass for mode in modes]).softmax(0)
        rare = share[: len(hits)][hits < 20].sum() + share[len(hits) :].sum()
        # Where widths differ, a narrower mode still is likely, and has a far smaller basin.
        sizes = torch.stack([mode.scale.diagonal().log().mean() for mode in modes])
        if rare < _NOTABLE and (batch >= _LEAST_BATCHES or sizes.max() - sizes.min() < 0.4):
            return True, 0.0
    late = float(share[hits.new_tensor(found_in) > 2 * most / 3].sum())
    return True, late if late > _NOTABLE else 0.0


def _among(modes: list[Mode], generator: torch.Generator) -> Tensor:
    """Points distributed as further modes would be, were they like the known ones.

    Around a lone mode they reach from 2 to 30 of its widths.
    """
    means = torch.stack([mode.mean for mode in modes])
    if len(modes) == 1:
        spread = torch.logspace(0.2, 1.5, _BATCH).to(means).outer(modes[0].scale.norm(dim=-1))
    else:
        spread = ((means.var(0) + means.var(0).mean()) / 2).sqrt()
    return means.mean(0) + spread * normal((_BATCH, means.shape[1]), means, generator)


def _explained(modes: list[Mode], x: Tensor) -> tuple[Tensor, Tensor]:
    """The highest of the modes' Gaussians at each point, and whose it is."""
    peaks = x.new_tensor([mode.log_prob for mode in modes])
    means = torch.stack([mode.mean for mode in modes])
    r2 = Mixture(peaks, means, torch.stack([mode.scale for mode in modes])).squared_distance(x)
    log_prob, owner = (peaks.unsqueeze(-1) - r2 / 2).max(0)
    return log_prob, owner
