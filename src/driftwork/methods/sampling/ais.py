"""Annealed importance sampling, with thermodynamic integration on the same chains."""

from dataclasses import replace

import numpy as np
import torch

from driftwork.core.method import Monitor
from driftwork.core.options import Count, Natural
from driftwork.core.results import Assessment, Draws
from driftwork.core.target import Target
from driftwork.devices.memory import require_memory
from driftwork.methods.sampling.particles import ParticleSolver, Solution
from driftwork.methods.sampling.warmup.exploration import WarmupResult
from driftwork.methods.sampling.warmup.given import PriorOption, WarmStart
from driftwork.metrics.evidence import disagreement, weight_metrics, weight_warnings
from driftwork.numerics import weights
from driftwork.numerics.annealing import Plan, anneal
from driftwork.numerics.mcmc import ExactKind, Kernel
from driftwork.numerics.tempering import Tempered, log_ratio


class AIS(ParticleSolver):
    """Annealed importance sampling (Neal, 2001): log w = Σ (β_k − β_{k−1}) log (ρ/q)(x_{k−1}).

    Each move keeps its level's density q^(1−β) ρ^β, so the mean of w is Z exactly. One level with
    no move is plain importance sampling.

    Args:
        steps: Levels. None: from 16 to 400, by how far the target is from q.
        particles: None: 2048, or 16384 for spins.
        kernel, moves: HMC moves a level, or four times as many of MALA.
        prior, warm_start: As for `SMC`.
    """

    def __init__(
        self,
        target: Target,
        *,
        steps: Count | None = None,
        particles: Count | None = None,
        kernel: ExactKind = "hmc",
        moves: Natural = 2,
        prior: PriorOption = None,
        warm_start: WarmStart = None,
    ) -> None:
        particles = particles or (2048 if target.colours is None else 16_384)
        super().__init__(target, particles, "model.particles", warm_start, prior)
        require_memory(1000 * (steps or 0), "steps")
        self.steps, self.particles, self.kind, self.moves = steps, particles, kernel, moves

    def solve(self, found: WarmupResult, generator: torch.Generator, monitor: Monitor) -> Solution:
        # A small adaptive run sets the schedule and the step sizes. They are then fixed,
        # which keeps the chains independent and their weights unbiased.
        plan = Plan(1024, 2, 0.9, 3, 0.3, kernel=self.kind)
        pilot = anneal(
            self.target, found.reference, plan, generator,
            lambda _, stage: monitor.show("tuning the schedule", stage["beta"]),
        )  # fmt: skip
        stages = len(pilot.stages)
        levels = self.steps or min(max(stages**2 // 4, 4 * stages, 16), 400)
        position = np.linspace(0, stages, levels + 1)[1:]
        betas = np.interp(position, range(stages + 1), [0, *(s["beta"] for s in pilot.stages)])
        step_sizes = pilot.step_sizes[np.ceil(position).astype(int) - 1]

        density = Tempered(self.target, found.reference)
        state = density.from_reference(self.particles, generator)
        kernel = Kernel.shaped_like(found.reference, self.kind, state.x)
        log_weight = torch.zeros_like(state.log_density, dtype=torch.float64)
        integral, slope = 0.0, None
        for level, (beta, step_size) in enumerate(zip(betas.tolist(), step_sizes, strict=True), 1):
            change = beta - density.beta
            density, state, increment = density.advance(state, beta)
            log_weight += increment
            kernel = replace(kernel, step_size=step_size)
            for _ in range(self.moves * (1 if self.kind == "hmc" else 4)):
                state, _ = density.sweep(kernel, state, generator)
            row = {"beta": beta, "log_z": float(weights.log_mean(log_weight))}
            # d log Z / dβ = E[log ρ - log q], by the trapezoid rule. At β = 0 that mean can be
            # infinite, so the first level is taken from its weights.
            before, slope = slope, float(weights.weighted_mean(log_ratio(state), log_weight))
            integral = row["log_z"] if before is None else integral + change * (before + slope) / 2
            row["ess"] = float(weights.ess(log_weight))
            monitor.record(level, row)
            monitor.show("annealing", level / levels, row)

        metrics = weight_metrics(log_weight) | ({"log_z_ti": integral} if levels > 1 else {})
        metrics |= found.metrics()
        warnings = weight_warnings(log_weight)
        warnings += disagreement(weights.evidence(log_weight), found.evidence, "the warm-up's SMC")
        assessment = Assessment(Draws(state.x, log_weight), metrics, warnings)
        return Solution(assessment, found.reference, self.kind, step_sizes[-1], levels)
