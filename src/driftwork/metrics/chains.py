"""Convergence diagnostics of Markov chains, after Vehtari et al. (2021).

Draws have the shape `(length, chains, d)`; each result has one entry for each coordinate.
"""

import torch
from einops import rearrange
from torch import Tensor


def r_hat(draws: Tensor) -> Tensor:
    """The larger of the rank-normalised split R-hats of the draws and of their spread."""
    folded = (draws - draws.flatten(0, 1).median(0).values).abs()
    return torch.maximum(*(_r_hat(_split(_normal_scores(each))) for each in (draws, folded)))


def bulk_ess(draws: Tensor) -> Tensor:
    """The effective number of draws for the centre of the distribution."""
    return _ess(_split(_normal_scores(draws)))


def tail_ess(draws: Tensor) -> Tensor:
    """The effective number of draws for the 5% and 95% quantiles, whichever is less."""
    pooled = draws.flatten(0, 1)
    ranks = (max(1, round(level * len(pooled))) for level in (0.05, 0.95))
    low, high = ((draws <= pooled.kthvalue(rank, 0).values).double() for rank in ranks)
    # Where the draws take few values, one quantile may be the largest of them.
    return torch.fmin(_ess(_split(low)), _ess(_split(high)))


def _split(draws: Tensor) -> Tensor:
    even = draws[len(draws) % 2 :]
    return rearrange(even, "(half length) chains d -> length (half chains) d", half=2)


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
    pairs = correlation[: length // 2 * 2].unflatten(0, (-1, 2)).sum(1)
    time = 2 * pairs.clamp_min(0).cummin(0).values.sum(0) - 1
    size = torch.tensor(float(length * chains))
    return size / time.clamp_min(float(1 / size.log10()))
