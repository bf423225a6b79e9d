"""The one weight algebra. Weights stay in log space along the last axis; -inf is zero weight."""

import math

import torch
from torch import Tensor

from driftwork.core.random import uniform
from driftwork.core.results import Evidence


def log_mean(log_weight: Tensor) -> Tensor:
    """log (1/n) Σ w, in float64."""
    return log_weight.double().logsumexp(-1) - math.log(log_weight.shape[-1])


def finite_mean(log_weight: Tensor) -> Tensor:
    """The mean over the points that have any weight."""
    kept = log_weight != -torch.inf
    return log_weight.where(kept, 0).sum(-1) / kept.sum(-1)


def normalise(log_weight: Tensor) -> Tensor:
    """Weights that sum to one, or all zero if there is no weight at all."""
    return log_weight.double().softmax(-1).nan_to_num(0.0)


def ess(log_weight: Tensor) -> Tensor:
    """The effective sample size as a fraction: (Σw)² / (n Σw²)."""
    return (1 / (normalise(log_weight).square().sum(-1) * log_weight.shape[-1])).nan_to_num(
        posinf=0.0
    )


def evidence(log_weight: Tensor) -> Evidence:
    """log Z from independent unbiased estimates of Z, with the delta method's standard error."""
    n = len(log_weight)
    relative = normalise(log_weight) * n
    stderr = float(relative.std()) / math.sqrt(n) if n > 1 and relative.any() else math.inf
    return Evidence(float(log_mean(log_weight)), stderr)


def bridge(forward: Tensor, reverse: Tensor) -> Tensor:
    """log Z from log ρ/q at draws of q and at draws of ρ, by Bennett's (1976) acceptance ratio."""
    forward, reverse = forward.double(), reverse.double()
    odds = math.log(len(forward) / len(reverse))
    both = torch.cat([forward, reverse])
    low, high = both.nan_to_num(0.0, 0.0, 0.0).asinh().aminmax()
    # Halved on a scale that is logarithmic far out, since a few log-weights may be enormous.
    for _ in range(44):
        middle = (low + high) / 2
        level = middle.sinh() + odds
        above = (forward - level).sigmoid().sum() > (level - reverse).sigmoid().sum()
        low, high = middle.where(above, low), high.where(above, middle)
    return middle.sinh()


def balance(first: Tensor, second: Tensor, share: float) -> Tensor:
    """Log-weights against a mixture of two proposals, from those against each of them.

    `share` of the points came from the second. No weight exceeds the second's own by 1 / `share`.
    """
    return -torch.logaddexp(math.log1p(-share) - first, math.log(share) - second)


def weighted_mean(values: Tensor, log_weight: Tensor) -> Tensor:
    """The self-normalised mean over the first axis. A value with no weight may be infinite."""
    weight = normalise(log_weight).reshape(-1, *[1] * (values.ndim - 1))
    return torch.where(weight > 0, weight * values, 0.0).sum(0)


def resample(log_weight: Tensor, n: int, generator: torch.Generator) -> Tensor:
    """Systematic resampling: `n` sorted indices for each row, each within one of its due count."""
    mass = normalise(log_weight).cumsum(-1)
    offset = uniform((*mass.shape[:-1], 1), mass, generator)
    comb = (torch.arange(n, device=mass.device) + offset) / n * mass[..., -1:]
    return torch.searchsorted(mass, comb, right=True).clamp_max(mass.shape[-1] - 1)


def equalise(x: Tensor, log_weight: Tensor, n: int, generator: torch.Generator) -> Tensor:
    """`n` equally weighted points in random order, so that any slice is a fair sample."""
    chosen = resample(log_weight, n, generator)
    return x[chosen[torch.randperm(n, generator=generator, device=x.device)]]


def pick(rows: Tensor, n: int, generator: torch.Generator) -> Tensor:
    """`n` of the rows, uniformly and with replacement."""
    return rows[torch.randint(len(rows), (n,), generator=generator, device=rows.device)]


def next_increment(log_ratio: Tensor, most: float, keep: float) -> float:
    """The largest δ ≤ `most` whose weights exp(δ · log_ratio) keep an ESS of `keep`.

    Points of zero density are lost at any δ, so the ESS is taken over the others.
    """
    log_ratio = log_ratio[log_ratio > -torch.inf].double()
    if ess(most * log_ratio) >= keep:
        return most
    # Searched in log δ: from a wide start the first increments can be as small as 1e-30.
    low, high = math.log(most) - 100, math.log(most)
    for _ in range(12):
        middle = (low + high) / 2
        if ess(math.exp(middle) * log_ratio) >= keep:
            low = middle
        else:
            high = middle
    return math.exp(low)
