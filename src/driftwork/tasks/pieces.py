"""Drawing a piece at a time, so that only the result grows with the number of draws."""

import itertools
import math
from collections.abc import Callable, Iterator

import torch
from torch import Tensor

from driftwork.core.errors import RunError
from driftwork.core.random import uniform
from driftwork.core.results import Draws
from driftwork.numerics import weights

Draw = Callable[[int], Draws]
# Resampling from a larger pool makes repeats rare and the result close to the target.
_POOL, _LEAST_POOL, _KEPT = 4, 2048, 1.25


def in_pieces(draw: Draw, n: int, most: int) -> Draws:
    """`n` draws on the CPU, of which up to `most` are made at once."""
    for rows in _slices(n, most):
        piece = draw(rows.stop - rows.start)
        if not rows.start:
            x = piece.x.new_empty(n, *piece.x.shape[1:], device="cpu")
            log_weight = None if piece.log_weight is None else torch.empty(n, dtype=torch.float64)
        x[rows] = piece.x
        if log_weight is not None and piece.log_weight is not None:
            log_weight[rows] = piece.log_weight
    return Draws(x, log_weight)


def resampled(draw: Draw, n: int, most: int, generator: torch.Generator) -> Tensor:
    """`n` equally weighted draws from one pool of weighted ones, of which only a part is held.

    A light draw is dropped, or else kept with its weight raised to make up for those that were.
    Resampling each piece by itself would give a poor piece the share of a good one.
    """
    pool, total, points, kept = max(_POOL * n, _LEAST_POOL), -math.inf, [], []
    for rows in _slices(pool, most):
        piece = draw(rows.stop - rows.start)
        x, log_weight = piece.x, piece.log_weight_or_zeros()
        if pool > most:
            total = float(log_weight.logsumexp(0).logaddexp(log_weight.new_tensor(total)))
            least = total + math.log(pool / rows.stop / (_KEPT * n))
            stays = uniform(log_weight.shape, log_weight, generator).log() + least < log_weight
            x, log_weight = x[stays], log_weight[stays].clamp_min(least)
        points.append(x)
        kept.append(log_weight)
    if not (log_weight := torch.cat(kept)).isfinite().any():
        raise RunError(f"None of {pool:,} draws has any weight, so they cannot be resampled.")
    every = torch.arange(len(log_weight), device=log_weight.device)
    chosen, result = weights.equalise(every, log_weight, n, generator), x.new_empty(n, *x.shape[1:])
    for x, end in zip(points, itertools.accumulate(map(len, points)), strict=True):
        own = (chosen >= end - len(x)) & (chosen < end)
        result[own] = x[chosen[own] - end + len(x)]
    return result


def _slices(n: int, most: int) -> Iterator[slice]:
    count = -(-n // most)
    return itertools.starmap(slice, itertools.pairwise(n * i // count for i in range(count + 1)))
