"""Convergence diagnostics of Markov chains (Vehtari et al., 2021), as ArviZ computes them.

They are in torch, so that a run needs no ArviZ. A chain must have at least 8 draws.
"""

import math

import torch
from einops import rearrange
from torch import Tensor


def r_hat(draws: Tensor) -> Tensor:
    """Rank-normalised split R̂ = √(total / within-chain variance) (Vehtari et al., 2021).

    It is the larger of that of the draws and that of their distances from the median.
    From draws `(length, chains, d)` to `(d,)`. Above 1.01, the chains have not mixed.
    """
    pooled = (draws := _split(draws)).flatten(0, 1)
    # Of two middle values torch gives the lower.
    median = (pooled.median(0).values - pooled.neg().median(0).values) / 2
    return torch.maximum(*(_r_hat(_normal_scores(x)) for x in (draws, (draws - median).abs())))


def bulk_ess(draws: Tensor) -> Tensor:
    """n / (1 + 2 Σₜ ρₜ) of the rank-normalised draws, from `(length, chains, d)` to `(d,)`."""
    return _ess(_normal_scores(_split(draws)))


def tail_ess(draws: Tensor) -> Tensor:
    """The lesser ESS of the 5% and the 95% quantile, from `(length, chains, d)` to `(d,)`."""
    pooled = draws.flatten(0, 1)
    ranks = (int(level * (len(pooled) - 1)) + 1 for level in (0.05, 0.95))
    low, high = ((draws <= pooled.kthvalue(rank, 0).values).double() for rank in ranks)
    # Where the draws take few values, one quantile may be the largest of them.
    return torch.fmin(_ess(_split(low)), _ess(_split(high)))


def _split(draws: Tensor) -> Tensor:
    half = len(draws) // 2
    return torch.cat([draws[:half], draws[len(draws) - half :]], 1)


def _normal_scores(draws: Tensor) -> Tensor:
    columns = rearrange(draws, "length chains d -> d (length chains)").contiguous()
    ordered = columns.sort(-1).values
    # Rejected moves make ties, which share their mean rank.
    twice = torch.searchsorted(ordered, columns) + torch.searchsorted(ordered, columns, right=True)
    scores = torch.special.ndtri((twice.double() / 2 + 1 / 8) / (columns.shape[-1] + 1 / 4))
    return rearrange(scores, "d (length chains) -> length chains d", length=len(draws))


def _variances(draws: Tensor) -> tuple[Tensor, Tensor]:
    within = draws.var(0).mean(0)
    return within, within * (1 - 1 / len(draws)) + draws.mean(0).var(0)


def _r_hat(draws: Tensor) -> Tensor:
    within, total = _variances(draws)
    return (total / within).sqrt()


def _ess(draws: Tensor) -> Tensor:
    length, chains, _ = draws.shape
    within, total = _variances(draws)
    power = torch.fft.rfft(draws - draws.mean(0), 2 * length, dim=0).abs().square().mean(1)
    covariance = torch.fft.irfft(power, 2 * length, dim=0)[:length] / length
    correlation = 1 - (within - covariance) / total
    correlation[0] = 1
    # Geyer's rule: sums of adjacent lags are positive and decreasing; the rest is noise.
    even, odd = correlation[: max((length - 1) // 2, 2) * 2].unflatten(0, (-1, 2)).unbind(1)
    pairs = (even + odd).clamp_min(0).cummin(0).values
    pairs[-1] *= 0
    # The next even lag still counts, or the ESS of an antithetic chain would be too high.
    following = even.gather(0, (pairs > 0).sum(0, keepdim=True))[0].clamp_min(0)
    time, size = 2 * pairs.sum(0) - 1 + following, length * chains
    return size / time.clamp_min(1 / math.log10(size))
