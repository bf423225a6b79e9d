"""Particles that descend the KL from the target, held apart by a kernel.

Both flows run in the coordinates that the survey whitens, with the kernel exp(-|z - z'|² / h).
Their particles are biased, so they are compared with the survey's, which are not.
"""

import math
from abc import abstractmethod
from typing import Annotated

import torch
from annotated_types import Ge
from torch import Tensor

from driftwork.core.errors import RunError
from driftwork.core.memory import require_memory
from driftwork.core.method import Monitor
from driftwork.core.options import Count, Positive
from driftwork.core.random import normal
from driftwork.core.results import Assessment, Draws
from driftwork.core.target import Target
from driftwork.methods.sampling.particles import ParticleSolver, Solution
from driftwork.numerics import weights
from driftwork.numerics.fitting import fit_one
from driftwork.numerics.survey import Survey
from driftwork.numerics.whitening import Whitened

_MAX_MOVE, _MAX_SHIFT, _MAX_RATIO = 0.05, 0.25, 1.25


class KernelFlow(ParticleSolver):
    takes_spins = False

    def __init__(
        self,
        target: Target,
        *,
        steps: Count = 500,
        particles: Annotated[int, Ge(2)] = 256,
        bandwidth: Positive | None = None,
        lr: Positive = 0.1,
    ) -> None:
        super().__init__(target, particles, "model.particles")
        require_memory(32 * particles**2, "model.particles")
        self.steps, self.particles, self.bandwidth, self.lr = steps, particles, bandwidth, lr

    @abstractmethod
    def velocity(self, z: Tensor, score: Tensor) -> Tensor: ...

    def gaps(self, z: Tensor) -> Tensor:
        """The squared distance between each two particles."""
        squares = z.square().sum(-1)
        return torch.addmm(squares + squares[:, None], z, z.T, alpha=-2).clamp_min_(0)

    def solve(self, found: Survey, generator: torch.Generator, monitor: Monitor) -> Solution:
        space = Whitened(self.target, fit_one(found.x))
        z = normal((self.particles, self.target.dim), space.mean, generator)
        known = space.from_target(found.x)
        # Started at the survey's draws, they are in every mode, in the right numbers.
        z = known[torch.arange(len(z)) % len(known)] + 1e-3 * z
        mean, square, earlier = torch.zeros_like(z), torch.zeros_like(z), z
        for step in range(1, self.steps + 1):
            height, score = self.target.with_score(space.to_target(z))
            velocity = self.velocity(z, score @ space.scale)
            # Adam, written out: making one of torch's optimisers takes longer than all the steps.
            mean.lerp_(velocity, 0.1)
            square.lerp_(velocity.square(), max(0.01, 1 / step))
            lr = self.lr * min(step / 50, 1, 2.02 - 2 * step / self.steps)
            z = z.addcdiv(mean, square.sqrt().add_(1e-8), value=lr)
            earlier = z if step == self.steps * 3 // 4 else earlier
            if step % -(-self.steps // 100) == 0:
                monitor.record(step, {"log_density": float(weights.finite_mean(height))})
                monitor.show("moving", step / self.steps)
        x = space.to_target(z)
        if not x.isfinite().all():
            raise RunError("The particles flew apart. Try a lower model.lr.")
        figures, doubts = _judged(z, earlier, known)
        if lost := int((~self.target(x).isfinite()).sum()):
            doubts.append(f"{lost} particles lie where the density is zero.")
        assessment = Assessment(Draws(x), figures, doubts)
        return Solution(assessment, found.reference, "hmc", x.new_zeros(0), self.steps)

    def draw(self, n: int, generator: torch.Generator) -> Draws:
        """The particles themselves, repeated if more are asked for."""
        draws = self._solved().assessment.draws
        return Draws(weights.equalise(draws.x, draws.log_weight_or_zeros(), n, generator))


class SVGD(KernelFlow):
    """Stein variational gradient descent (Liu and Wang, 2016): it smooths the velocity."""

    def velocity(self, z: Tensor, score: Tensor) -> Tensor:
        gaps = self.gaps(z)
        # The median of a few rows is as good as that of all, which would be most of the cost.
        width = self.bandwidth or gaps[:16].median().clamp_min(1e-12) / math.log(len(z) + 1)
        kernel = gaps.div_(-width).clamp_min_(-40).exp_()
        return (
            kernel @ (score - 2 / width * z) + 2 / width * kernel.sum(1, keepdim=True) * z
        ) / len(z)


class SmoothedFlow(KernelFlow):
    """ż = ∇ log ρ - ∇ log (k ⋆ particles). At rest, k ⋆ particles is ρ."""

    def velocity(self, z: Tensor, score: Tensor) -> Tensor:
        # Scott's rule, halved: the particles' variance falls short by the kernel's own.
        width = self.bandwidth or len(z) ** (-2 / (z.shape[1] + 4))
        kernel = self.gaps(z).div_(-width).clamp_min_(-40).exp_()
        return score + 2 / width * (z - kernel @ z / kernel.sum(1, keepdim=True))


def _judged(z: Tensor, earlier: Tensor, known: Tensor) -> tuple[dict[str, float], list[str]]:
    ratio = float((z.var(0) / known.var(0)).mean())
    shift = float((z.mean(0) - known.mean(0)).abs().max())
    moved = max(float((f(z, 0) - f(earlier, 0)).abs().max()) for f in (torch.mean, torch.std))
    doubts = [] if moved < _MAX_MOVE else ["The particles have not come to rest. Raise steps."]
    if not (1 / _MAX_RATIO < ratio < _MAX_RATIO and shift < _MAX_SHIFT):
        doubts.append(
            f"The particles have {ratio:.0%} of the variance that annealing finds, and a mean is "
            f"off by {shift:.2f} standard deviations. Kernel flows lose variance in many "
            "dimensions: use model=gaussian_vi or model=distill."
        )
    return {"variance_ratio": ratio, "converged": moved < _MAX_MOVE}, doubts
