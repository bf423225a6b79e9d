"""Judging a sampler: its own diagnostics, and whatever the problem knows that it was not told."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from driftwork.core.errors import RunError
from driftwork.core.method import Sampler
from driftwork.core.random import stream
from driftwork.core.results import Draws, Evidence
from driftwork.core.target import Target
from driftwork.metrics.distances import sliced_wasserstein
from driftwork.metrics.estimates import estimates
from driftwork.metrics.evidence import disagreement
from driftwork.numerics import weights
from driftwork.problems.densities.base import Density
from driftwork.problems.densities.ising import Ising
from driftwork.tasks.densities import observables
from driftwork.tasks.densities.undefined import undefined_warnings
from driftwork.tasks.task import Figures, Findings
from driftwork.tasks.wording import ESTIMATES, estimate_rows

_COMPARED, _MOST_ROWS = 4096, 100


def evaluate(
    sampler: Sampler, density: Density, target: Target, n: int, seed: int
) -> tuple[Findings, Tensor]:
    """The findings, and equally weighted draws in the target's coordinates."""
    generator = stream(seed, "evaluation", device=target.device)
    assessment = sampler.assess(n, generator)
    metrics, warnings = dict(assessment.metrics), list(assessment.warnings)
    x, log_weight = assessment.draws.x, assessment.draws.log_weight
    flat = assessment.draws.log_weight_or_zeros()
    if not (flat.isfinite().any() and (flat < torch.inf).all()):
        raise RunError("The sampler's weights are all zero or undefined: it has diverged.")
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
        for suffix, points in [("", density.to_user(even).cpu()), ("_floor", other)]:
            metrics[f"sliced_w2{suffix}"] = sliced_wasserstein(
                exact, points, stream(seed, "slices")
            )
        if reverse := getattr(sampler, "reverse_log_weight", None):
            metrics["eubo"] = float(reverse(exact[:2048].to(x), generator).mean())
    draws = Draws(density.to_user(x).cpu(), None if log_weight is None else log_weight.cpu())
    groups = None if assessment.groups is None else assessment.groups.cpu()
    names, observed = observables.observed(density, draws.x, target.origin())
    columns = torch.cat([observed, draws.x], 1)
    # A few columns at a time, which bounds the memory.
    parts = [estimates(part, draws.log_weight_or_zeros(), groups) for part in columns.split(64, 1)]
    table = {"name": [*names, *density.names]}
    table |= {key: torch.cat([part[key] for part in parts]).tolist() for key in parts[0]}
    shown = f", the first {_MOST_ROWS}" if columns.shape[1] > _MOST_ROWS else ""
    tables = {f"Under the target, ± Monte Carlo errors{shown}": estimate_rows(table, _MOST_ROWS)}

    def log_prob(points: Tensor) -> Tensor:
        return observables.of_rows(density.in_user_units, points, target.origin(), density.batch)

    def pictures() -> Figures:
        from driftwork.tasks.densities.plots import sampler_figures
        from driftwork.tasks.densities.spin_plots import annealing_figure

        if not density.by_observables:
            contour = log_prob if density.plotted else None
            return sampler_figures(draws, exact, density.names, contour)
        figures = sampler_figures(replace(draws, x=observed), None, names, None)
        if isinstance(density, Ising) and density.figures:
            noise = stream(seed, "plot", device=target.device)
            figures["annealing"] = annealing_figure(target, density.beta, noise)
        return figures

    return Findings(metrics, warnings, tables, pictures, files={ESTIMATES: table}), even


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
