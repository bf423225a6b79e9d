"""Sequential Monte Carlo."""

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.method import Monitor
from driftwork.core.options import Count, Fraction
from driftwork.core.results import Assessment, Draws
from driftwork.core.target import Target
from driftwork.methods.sampling.particles import ParticleSolver, Solution
from driftwork.methods.sampling.warmup.exploration import WarmupResult
from driftwork.methods.sampling.warmup.given import PriorOption, WarmStart
from driftwork.metrics import evidence
from driftwork.numerics import weights
from driftwork.numerics.annealing import Plan, Stage, anneal
from driftwork.numerics.mcmc import ExactKind

_MAX_DRIFT = 4.0


class SMC(ParticleSolver):
    """Sequential Monte Carlo with adaptive tempering (Del Moral, Doucet and Jasra, 2006).

    Particles follow q^(1−β) ρ^β from a normalised q to the target, by reweighting, resampling and
    MCMC. Z is estimated by the product over the stages of the mean of (ρ/q)^Δβ.

    Args:
        steps: The most stages.
        particles, islands: Islands never mix, so their spread gives the error of log Z.
        ess: The share of the effective sample that each stage keeps.
        kernel, moves: The most HMC moves a stage, or six times as many of MALA.
        prior: A torch distribution as q, with no warm-up. ρ is still prior times likelihood.
        warm_start: What to use in place of `warm_up`, whose mixture is q; see `warmed_up`.
    """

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
        prior: PriorOption = None,
        warm_start: WarmStart = None,
    ) -> None:
        super().__init__(target, particles, "model.particles", warm_start, prior)
        if not 2 <= islands <= particles // 2:
            raise InputError(
                f"model.islands={islands} must be at least 2, and at most half of "
                f"model.particles={particles}."
            )
        unlike = prior is not None or (warm_start is False and target.colours is None)
        self.plan = Plan(particles, islands, ess, moves, 0.15, steps, kernel, unlike, rest=2)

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
            **evidence.evidence_metrics(estimate),
            "ess": kept * float(weights.ess(population.log_weight)),
            "pareto_k": evidence.pareto_k(population.last_increment),
            "acceptance": stages[-1]["acceptance"],
            **found.metrics(),
        }

        warnings = evidence.weight_warnings(population.last_increment)
        warnings += evidence.disagreement(estimate, found.evidence, "the warm-up's own run")
        if kept < self.plan.keep / 2 and len(stages) == self.plan.max_stages:
            warnings.append(f"Tempering was cut short at steps={len(stages)}: allow more.")
        if estimate.stderr > evidence.MAX_STDERR:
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
        # Steps that were tuned under a learned preconditioner do not suit the reference's.
        step_size = population.step_sizes[-1, : 0 if self.plan.reshape else None]
        return Solution(assessment, found.reference, self.plan.kernel, step_size, len(stages))
