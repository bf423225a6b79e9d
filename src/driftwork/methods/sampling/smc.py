"""Sequential Monte Carlo with adaptive tempering (Del Moral, Doucet and Jasra, 2006)."""

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.method import Monitor
from driftwork.core.options import Count, Fraction
from driftwork.core.results import Assessment, Draws
from driftwork.core.target import Target
from driftwork.methods.sampling.particles import ParticleSolver, Solution
from driftwork.methods.sampling.warmup.exploration import WarmupResult
from driftwork.metrics.evidence import (
    MAX_STDERR,
    disagreement,
    evidence_metrics,
    pareto_k,
    weight_warnings,
)
from driftwork.numerics import weights
from driftwork.numerics.annealing import Plan, Stage, anneal
from driftwork.numerics.mcmc import ExactKind

_MAX_DRIFT = 4.0


class SMC(ParticleSolver):
    """The options are described in `conf/model/smc.yaml`."""

    def __init__(
        self,
        target: Target,
        *,
        steps: Count = 500,
        particles: Count = 8192,
        islands: Count = 32,
        ess: Fraction = 0.85,
        kernel: ExactKind = "hmc",
        moves: Count = 10,
    ) -> None:
        super().__init__(target, particles, "model.particles")
        if not 2 <= islands <= particles // 2:
            raise InputError(
                f"model.islands={islands} must be at least 2, and at most half of "
                f"model.particles={particles}."
            )
        self.plan = Plan(particles, islands, ess, moves, 0.15, steps, kernel, rest=2)

    def groups(self, rows: Tensor) -> Tensor:
        return rows * self.plan.islands // len(rows)

    def solve(self, found: WarmupResult, generator: torch.Generator, monitor: Monitor) -> Solution:
        def report(number: int, stage: Stage) -> None:
            monitor.record(number, stage)
            monitor.show("tempering", stage["beta"], stage)

        population = anneal(self.target, found.reference, self.plan, generator, report)
        estimate, stages = population.evidence, population.stages
        kept = min(stage["ess"] for stage in stages)
        metrics = {
            **evidence_metrics(estimate),
            "ess": kept * float(weights.ess(population.log_weight)),
            "pareto_k": pareto_k(population.last_increment),
            "acceptance": stages[-1]["acceptance"],
            **evidence_metrics(found.evidence, "survey_"),
        }

        warnings = weight_warnings(population.last_increment)
        warnings += disagreement(estimate, found.evidence, "the warm-up's own run")
        if kept < self.plan.keep / 2 and len(stages) == self.plan.max_stages:
            warnings.append(f"Tempering was cut short at steps={len(stages)}: allow more.")
        if estimate.stderr > MAX_STDERR:
            warnings.append(
                f"The islands disagree on log Z (± {estimate.stderr:.2f}), too much for that error "
                "bar to hold. Raise model.particles or model.moves."
            )
        if population.drift > _MAX_DRIFT:
            warnings.append(
                "The particles were still spreading into the target's tails when tempering ended, "
                "so log Z is probably low. Raise model.moves."
            )
        assessment = Assessment(Draws(population.x, population.log_weight), metrics, warnings)
        return Solution(
            assessment, found.reference, self.plan.kernel, population.step_sizes[-1], len(stages)
        )
