"""Whether importance weights, and the log Z made from them, can be trusted."""

import math

import torch
from torch import Tensor

from driftwork.core.results import Evidence
from driftwork.numerics import weights

MAX_PARETO_K = 0.7
MAX_STDERR = 0.2
MIN_EFFECTIVE = 100


def pareto_k(log_weight: Tensor) -> float:
    """The shape of a generalised Pareto fit to the largest weights; NaN if there is no tail.

    Above 0.5 the weights' variance is infinite; above 0.7 their mean converges too slowly to use.
    The fit is Zhang and Stephens' (2009), with the tail length and weak prior of PSIS
    (Vehtari et al., 2024).
    """
    size = math.ceil(min(0.2 * len(log_weight), 3 * math.sqrt(len(log_weight))))
    if size < 5:
        return math.nan
    top = log_weight.double().topk(size + 1).values.flip(0)
    top = (top - top[-1]).exp()
    excess = (top[1:] - top[0])[top[1:] > top[0]]
    size = len(excess)
    if size < 5:
        return math.nan
    grid = torch.arange(30 + int(math.sqrt(size))).to(excess) + 0.5
    theta = 1 / excess[-1] + (1 - (len(grid) / grid).sqrt()) / (3 * excess[int(size / 4 + 0.5) - 1])
    k = (-theta.unsqueeze(-1) * excess).log1p().mean(-1)
    best = theta @ (size * ((-theta / k).log() - k - 1)).softmax(0)
    return (size * float((-best * excess).log1p().mean()) + 5) / (size + 10)


def evidence_metrics(estimate: Evidence, prefix: str = "") -> dict[str, float]:
    return {f"{prefix}log_z": estimate.log_z, f"{prefix}log_z_stderr": estimate.stderr}


def weight_curves(log_weight: Tensor) -> dict[str, Tensor]:
    """What a training batch says of a sampler."""
    log_weight = log_weight.detach()
    return {
        "elbo": weights.finite_mean(log_weight),
        "log_z": weights.log_mean(log_weight),
        "ess": weights.ess(log_weight),
    }


def weight_metrics(log_weight: Tensor) -> dict[str, float]:
    """What a set of independent importance weights says."""
    return {
        **evidence_metrics(weights.evidence(log_weight)),
        "elbo": float(log_weight.double().mean()),
        "ess": float(weights.ess(log_weight)),
        "pareto_k": pareto_k(log_weight),
    }


def weight_warnings(log_weight: Tensor, tail_mass: float = 1.0) -> list[str]:
    """The reasons not to trust averages under these weights.

    `tail_mass` is the share of the target that lies in their far tail, if that has been measured.
    """
    n, warnings = len(log_weight), []
    largest = float(weights.normalise(log_weight).max())
    effective = n * float(weights.ess(log_weight))
    if effective < MIN_EFFECTIVE:
        warnings.append(
            f"The effective sample size is only {effective:.1f} of {n:,} draws; "
            f"the largest weight holds {largest:.0%} of the total."
        )
    # The shape of the tail does not matter if it stays near the mean, or holds next to nothing.
    matters = largest * n > math.sqrt(n) / 4 and tail_mass > 0.01
    if (k := pareto_k(log_weight)) > MAX_PARETO_K and matters:
        warnings.append(
            f"The weights have a heavy tail (Pareto k = {k:.2f}, above {MAX_PARETO_K}): some mass "
            "is rarely reached, so log Z may be low and its error bar too small."
        )
    return warnings


def disagreement(ours: Evidence, other: Evidence, source: str) -> list[str]:
    """A warning, if two routes to log Z differ by more than their errors allow."""
    if abs(ours.log_z - other.log_z) <= 4 * math.hypot(ours.stderr, other.stderr) + 0.02:
        return []
    error = f" ± {other.stderr:.3f}" if other.stderr else ""
    return [
        f"log Z = {ours.log_z:.3f} ± {ours.stderr:.3f} disagrees with {source} "
        f"({other.log_z:.3f}{error}): the lower of the two has probably missed mass."
    ]
