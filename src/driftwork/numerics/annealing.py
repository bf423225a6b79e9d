"""Adaptive tempered sequential Monte Carlo on independent islands of particles."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from driftwork.core.errors import RunError
from driftwork.core.results import Evidence
from driftwork.core.target import Target
from driftwork.numerics import weights
from driftwork.numerics.covariance import refine_scale
from driftwork.numerics.mcmc import ExactKind, Kernel, State
from driftwork.numerics.mixture import Mixture
from driftwork.numerics.tempering import Tempered, log_ratio

Stage = dict[str, float]


@dataclass(frozen=True)
class Plan:
    """How hard to anneal.

    Attributes:
        islands: Groups that never exchange particles. Their spread gives the error of log Z.
        keep: The ESS that each rise in temperature keeps.
        max_moves: Moves a stage; fewer are made once `memory` is reached.
        memory: The correlation with the start of a stage at which the particles count as mixed.
        max_stages: The last stage goes to β = 1 whatever that costs.
        reshape: Learn the preconditioner on the way, for a reference unlike the target.
        rest: Further moves at β = 1, as a multiple of those that the last stage needed.
    """

    particles: int
    islands: int
    keep: float
    max_moves: int
    memory: float
    max_stages: int = 1000
    kernel: ExactKind = "hmc"
    reshape: bool = False
    rest: int = 0


@dataclass(frozen=True)
class Population:
    """Weighted particles at β = 1, with the history that led to them.

    Attributes:
        log_weight: Equal within an island: the island's estimate of log Z.
        drift: How far the particles moved out into the target's tails at rest, as a t statistic.
        last_increment: The log-weights of the last stage, where heavy tails would show.
        step_sizes: As tuned at each stage, for each component of the reference.
    """

    x: Tensor
    log_weight: Tensor
    evidence: Evidence
    last_increment: Tensor
    drift: float
    step_sizes: Tensor
    stages: list[Stage]


def anneal(
    target: Target,
    reference: Mixture,
    plan: Plan,
    generator: torch.Generator,
    on_stage: Callable[[int, Stage], None] = lambda number, stage: None,
) -> Population:
    """SMC along q^(1-β) ρ^β, from `reference` to `target` (Del Moral, Doucet and Jasra, 2006)."""
    size = plan.particles // plan.islands
    density = Tempered(target, reference)
    state = density.from_reference(size * plan.islands, generator)
    if not log_ratio(state).isfinite().any():
        raise RunError("The target has zero density at every starting point.")
    kernel = Kernel.shaped_like(reference, plan.kernel, state.x)
    if plan.reshape:
        kernel = Kernel(plan.kernel, kernel.scale.expand(2, -1, -1), kernel.step_size.expand(2))
    log_z = state.x.new_zeros(plan.islands, dtype=torch.float64)
    stages: list[Stage] = []
    step_sizes = []

    while density.beta < 1:
        rest = 1 - density.beta
        change = weights.next_increment(log_ratio(state), rest, plan.keep)
        finish = change == rest or len(stages) + 1 >= plan.max_stages
        beta = 1.0 if finish else density.beta + max(change, density.beta * 1e-9)
        density, state, increment = density.advance(state, beta)
        log_z += weights.log_mean(increment.view(plan.islands, size))
        state = state.take(_resample_islands(increment.view(plan.islands, size), generator))
        if plan.reshape:
            kernel = _reshaped(kernel, state.x)
        state, kernel, mixing = _mix(density, kernel, state, plan, generator)
        kept = float(weights.ess(increment[increment > -torch.inf]))
        stages.append(
            {"beta": beta, "log_z": float(weights.log_mean(log_z)), "ess": kept, **mixing}
        )
        step_sizes.append(kernel.step_size)
        on_stage(len(stages), stages[-1])

    # Particles that lag behind the path, and so bias log Z, keep drifting when the path stops.
    before = log_ratio(state)
    for _ in range(plan.rest * int(stages[-1]["moves"]) if len(stages) > 1 else 0):
        state, _ = density.sweep(kernel, state, generator)
    return Population(
        x=state.x,
        log_weight=log_z.repeat_interleave(size),
        evidence=weights.evidence(log_z),
        last_increment=increment,
        drift=_drift(before, log_ratio(state), plan.islands),
        step_sizes=torch.stack(step_sizes),
        stages=stages,
    )


def _drift(before: Tensor, after: Tensor, islands: int) -> float:
    """The growth of the top twentieth of the log-ratios, in standard errors over the islands."""
    threshold = torch.cat([before, after]).kthvalue(int(1.9 * len(after))).values
    growth = (
        ((after > threshold).double() - (before > threshold).double()).view(islands, -1).mean(-1)
    )
    return float((growth.mean() / growth.std() * islands**0.5).nan_to_num(0.0))


def _resample_islands(log_weight: Tensor, generator: torch.Generator) -> Tensor:
    islands, size = log_weight.shape
    first = size * torch.arange(islands, device=log_weight.device).unsqueeze(-1)
    chosen = weights.resample(log_weight, size, generator) + first
    # An island that has died keeps its zero estimate, and carries copies so as to stay finite.
    peak = log_weight.amax(-1)
    return torch.where(peak.isfinite().unsqueeze(-1), chosen, chosen[peak.argmax()]).flatten()


def _reshaped(kernel: Kernel, x: Tensor) -> Kernel:
    # Each half is preconditioned by the other: fitting a kernel to its own points biases log Z.
    scales = []
    for scale, other in zip(kernel.scale, reversed(x.chunk(2)), strict=True):
        centred = other - other.median(0).values
        r2 = torch.linalg.solve_triangular(scale, centred.T, upper=False).square().sum(0)
        # Far outliers, which the reference's tails supply, count as if they were nearer.
        weight = (9 * r2.median() / r2).nan_to_num(1.0).clamp_max(1) / len(other)
        usable = r2.median() > 0
        scales.append(refine_scale(scale, centred, weight).to(x) if usable else scale)
    return replace(kernel, scale=torch.stack(scales))


def _mix(
    density: Tempered, kernel: Kernel, state: State, plan: Plan, generator: torch.Generator
) -> tuple[State, Kernel, Stage]:
    """Move until the ranks of the weights-to-come have forgotten where the stage began."""
    before = _ranks(log_ratio(state))
    moves, memory, acceptance = 0, 1.0, 0.0
    # A MALA move costs a fraction of an HMC move and goes a fraction as far.
    most = plan.max_moves * (1 if plan.kernel == "hmc" else 6)
    while moves < most and memory > plan.memory:
        state, accepted = density.sweep(kernel, state, generator)
        moves, acceptance = moves + 1, float(accepted.nanmean())
        memory = float(before @ _ranks(log_ratio(state)))
        kernel = kernel.tuned(accepted)
    mixing = {"moves": moves, "memory": memory, "acceptance": acceptance}
    return state, kernel, {**mixing, "step_size": kernel.typical_step}


def _ranks(values: Tensor) -> Tensor:
    """Centred ranks of unit length, whose dot product is Spearman's correlation."""
    ranks = torch.searchsorted(values.sort().values, values).double()
    return torch.nn.functional.normalize(ranks - ranks.mean(), dim=0)
