"""Judging a learned sampler's weights, with a heavy-tailed proposal beside it as a guard."""

import math
from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from driftwork.core.results import Assessment, Draws
from driftwork.core.target import Target
from driftwork.methods.sampling.warmup.exploration import WarmupResult
from driftwork.metrics.evidence import (
    disagreement,
    evidence_metrics,
    weight_metrics,
    weight_warnings,
)
from driftwork.numerics import weights


def assess_guarded(
    draws: Draws,
    reverse: Callable[[Tensor, torch.Generator], Tensor],
    target: Target,
    found: WarmupResult,
    generator: torch.Generator,
) -> Assessment:
    """`reverse` gives the log-weight that the sampler would have given to other points.

    A learned sampler's tails are Gaussian, so alone its error bar is too small for most targets.
    A few more points, from the warm-up's heavy-tailed reference, bound the weights.
    """
    assert draws.log_weight is not None
    n, guard = len(draws.x), replace(found.reference, tail=0.6)
    extra = guard.sample(n // 4 + 1, draws.x, generator)
    x = torch.cat([draws.x, extra])
    # A point so far out that the network overflows is one that the sampler never reaches.
    own = torch.cat([draws.log_weight, reverse(extra, generator)])
    own = own.nan_to_num(torch.inf, torch.inf, -torch.inf)
    other = target(x).double() - guard.log_density(x.double())
    guarded = weights.balance(own, other, len(extra) / len(x))
    estimate = weights.evidence(guarded)
    tail_mass = float(weights.weighted_mean(own > estimate.log_z + math.log(n) / 2, guarded))

    metrics = weight_metrics(draws.log_weight) | evidence_metrics(estimate)
    warnings = weight_warnings(draws.log_weight, tail_mass) + found.warnings
    alone = disagreement(weights.evidence(draws.log_weight), found.evidence, "annealing")
    warnings += [f"From the sampler's own draws, {each}" for each in alone]
    return Assessment(draws, metrics | evidence_metrics(found.evidence, "survey_"), warnings)
