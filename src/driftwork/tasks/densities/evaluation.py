"""Judging a sampler: its own diagnostics, and whatever the problem knows that it was not told."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from driftwork.core.errors import RunError
from driftwork.core.method import Sampler
from driftwork.core.random import stream
from driftwork.core.results import Draws, Evidence
from driftwork.core.target import Target
from driftwork.metrics.distances import sliced_wasserstein
from driftwork.metrics.evidence import disagreement
from driftwork.numerics import weights
from driftwork.problems.densities.base import Density
from driftwork.tasks.densities.undefined import undefined_warnings

_COMPARED = 4096


@dataclass(frozen=True)
class Evaluation:
    """`draws` and `exact` are in the user's coordinates, on the CPU; `even` is in the target's."""

    metrics: dict[str, float]
    warnings: list[str]
    draws: Draws
    exact: Tensor | None
    even: Tensor
    groups: Tensor | None


def evaluate(sampler: Sampler, density: Density, target: Target, n: int, seed: int) -> Evaluation:
    generator = stream(seed, "evaluation", device=target.device)
    assessment = sampler.assess(n, generator)
    metrics, warnings = dict(assessment.figures), list(assessment.doubts)
    x, log_weight = assessment.draws.x, assessment.draws.log_weight
    if log_weight is not None and not (
        log_weight.isfinite().any() and (log_weight < torch.inf).all()
    ):
        raise RunError("The sampler's weights are all zero or undefined: it has diverged.")
    flat = assessment.draws.log_weight_or_zeros()
    even = weights.equalise(x, flat, min(len(x), _COMPARED), generator)
    if target.colours is None:
        warnings += undefined_warnings(density, target, even)
        warnings += _numerical_warnings(target, even, density.resolution) + density.warnings(even)

    if density.temperature and "log_z" in metrics:
        metrics["free_energy"] = -density.temperature * metrics["log_z"]
        metrics["free_energy_stderr"] = density.temperature * metrics["log_z_stderr"]
    if density.log_z is not None and "log_z" in metrics:
        metrics["log_z_exact"] = density.log_z
        ours = Evidence(metrics["log_z"], metrics["log_z_stderr"])
        warnings += disagreement(ours, Evidence(density.log_z, 0.0), "the exact value")
    exact = density.sample(2 * len(even), stream(seed, "exact"))
    if exact is not None:
        exact, other = exact.chunk(2)
        for name, points in [
            ("sliced_w2", density.to_user(even).cpu()),
            ("sliced_w2_floor", other),
        ]:
            metrics[name] = sliced_wasserstein(exact, points, stream(seed, "slices"))
        if reverse := getattr(sampler, "reverse_log_weight", None):
            metrics["eubo"] = float(reverse(exact[:2048].to(x), generator).mean())
    draws = Draws(density.to_user(x).cpu(), None if log_weight is None else log_weight.cpu())
    groups = None if assessment.groups is None else assessment.groups.cpu()
    return Evaluation(metrics, warnings, draws, exact, even, groups)


def _numerical_warnings(target: Target, x: Tensor, resolution: float) -> list[str]:
    """Faults of the density itself where the mass is, which no sampler can notice."""
    warnings = []
    if (x.abs().amax(-1) > 1e12).double().mean() > 0.002 or _never_falls_off(target, x):
        warnings.append(
            "The density's tails do not fall off, or reach beyond 1e12: it may be improper. "
            "An angle needs target.lower and target.upper. A quantity that is really so large "
            "needs other units, or a bound, as from positive() or target.lower."
        )
    resolution = max(torch.finfo(x.dtype).eps, resolution)
    width = (x - x.median(0).values).abs().median(0).values
    coarse_x = ((resolution * x.abs().median(0).values > 0.02 * width) & (width > 0)).any()
    if coarse_x or resolution * float(target(x).abs().median()) > 0.05:
        warnings.append(
            "The target's numbers are too large for its precision to resolve. Centre and "
            "rescale it or, if it is in float32, compute it in float64 (hardware.precision=64)."
        )
    elif (noise := _rounding_noise(target, x[:256])) > 1:
        warnings.append(
            f"The log-density jumps by about {noise:.2g} between almost equal points: the draws "
            "lie where rounding has ruined its formula, as when two huge terms cancel. Bound the "
            "parameters away from there."
        )
    return warnings


def _rounding_noise(target: Target, x: Tensor) -> float:
    """In nats: the second difference over a step so short that a smooth function has none."""
    step = 1e-5 * (x - x.flip(0))
    bend = target(x + step) + target(x - step) - 2 * target(x)
    return float(bend.abs().nan_to_num(0.0, 0.0).median())


def _never_falls_off(target: Target, x: Tensor) -> bool:
    """Whether a shell 1,000 times farther out than the outermost draws holds as much mass."""
    centre = x.median(0).values
    outer = x[(x - centre).norm(dim=-1).topk(len(x) // 20 + 1).indices]
    change = target(centre + 1000 * (outer - centre)) - target(outer) + target.dim * math.log(1000)
    return bool((change > -0.3).double().mean() > 0.5)
