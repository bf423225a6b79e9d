"""Fit a reference mixture to particles, with as many components as held-out particles support."""

import math

import torch
from torch import Tensor

from driftwork.numerics.covariance import refine_scale
from driftwork.numerics.mixture import Mixture, floored

_MAX_COMPONENTS = 24
_LEAST_TO_SPLIT = 64


def fit_one(x: Tensor) -> Mixture:
    """One component around equally weighted points."""
    x = x.double()
    centre = x.median(0).values
    spread = (x - centre).abs().quantile(0.9, dim=0)
    start = Mixture.diagonal(centre, spread.clamp_min(1e-12 * (1 + centre.abs())))
    return _refit(start, x, x.new_full((len(x),), 1 / len(x)), 4)


def span(x: Tensor, peaks: Tensor) -> Mixture:
    """One component with the plain moments of points and peaks, so that no peak is an outlier."""
    points = torch.cat([x.double(), peaks])
    weight = torch.cat(
        [torch.full((len(x),), 0.8 / len(x)), torch.full((len(peaks),), 0.2 / len(peaks))]
    )
    weight = weight.to(points)
    mean = weight @ points
    scale = (weight @ (points - mean).square()).sqrt().diag()
    for _ in range(3):
        scale = refine_scale(scale, points - mean, weight)
    return Mixture(mean.new_zeros(1), mean[None], scale[None])


def extended(reference: Mixture, x: Tensor, share: float) -> Mixture:
    """`reference` with one more component, around the points `x` and with the given weight."""
    new = fit_one(x)
    return Mixture(
        floored(
            torch.cat([reference.log_weight + math.log1p(-share), new.log_weight + math.log(share)])
        ),
        torch.cat([reference.mean, new.mean]),
        torch.cat([reference.scale, new.scale]),
    )


def improve(
    reference: Mixture, x: Tensor, weight: Tensor, log_prob: Tensor, least_gain: float
) -> Mixture:
    """Refit `reference` to weighted points, and split its components while that pays.

    Args:
        x: The last quarter is held out, and should be independent of the rest.
        log_prob: The target's log-density at each point.
        least_gain: The gain in held-out log-likelihood for which a split is worth its cost.
    """
    x, cut = x.double(), len(x) * 3 // 4
    fitted, fitted_weight = x[:cut], weight[:cut] / weight[:cut].sum()

    def merit(mixture: Mixture) -> float:
        return float(mixture.log_density(x[cut:]) @ weight[cut:] / weight[cut:].sum())

    # Gaussians fitted at the peaks can be better than any estimate from a few particles.
    reweighted = reference.refit(x, weight, reshape=False)
    best = _refit(reference, fitted, fitted_weight, 2)
    reshaped = merit(best) > merit(reweighted)
    best = best if reshaped else reweighted
    while len(best.mean) < _MAX_COMPONENTS and least_gain < torch.inf:
        trials = [
            _refit(_split(best, fitted, fitted_weight, key), fitted, fitted_weight, 5)
            for key in (log_prob[:cut], None)
        ]
        trial = max(trials, key=merit)
        if not merit(trial) > merit(best) + least_gain:
            break
        best, reshaped = trial, True
    return best.refit(x, weight) if reshaped else best


def _refit(mixture: Mixture, x: Tensor, weight: Tensor, steps: int) -> Mixture:
    for _ in range(steps):
        mixture = mixture.refit(x, weight)
    return mixture


def _split(mixture: Mixture, x: Tensor, weight: Tensor, key: Tensor | None) -> Mixture:
    """Halve each large component at the median of `key`, or else across its longest axis.

    Halving by the target's density separates the neck of a funnel from its mouth, and a core
    from its tails; halving along the axis follows a bend.
    """
    owner = mixture.log_shares(x).argmax(0)
    counts = owner.bincount(minlength=len(mixture.mean))
    largest = counts.argsort(descending=True)[: _MAX_COMPONENTS - len(counts)].tolist()
    parts = []
    for k, count in enumerate(counts.tolist()):
        whole = Mixture(mixture.log_weight[[k]], mixture.mean[[k]], mixture.scale[[k]])
        if count < _LEAST_TO_SPLIT or k not in largest:
            parts.append(whole)
            continue
        own, own_weight = x[owner == k], weight[owner == k]
        order = (_along_longest_axis(own, x) if key is None else key[owner == k]).argsort()
        for half in order.chunk(2):
            part = whole.refit(own[half], own_weight[half] / own_weight[half].sum())
            parts.append(Mixture(whole.log_weight - 0.7, part.mean, part.scale))
    return Mixture(
        floored(torch.cat([part.log_weight for part in parts])),
        torch.cat([part.mean for part in parts]),
        torch.cat([part.scale for part in parts]),
    )


def _along_longest_axis(own: Tensor, everyone: Tensor) -> Tensor:
    centred = (own - own.mean(0)) / everyone.std(0).clamp_min(1e-300)
    return centred @ torch.linalg.eigh(centred.T @ centred).eigenvectors[:, -1]
