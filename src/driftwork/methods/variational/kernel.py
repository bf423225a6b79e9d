"""Particles that descend the KL from the target, held apart by a kernel."""

from abc import abstractmethod
from typing import Annotated

import torch
from annotated_types import Ge
from torch import Tensor

from driftwork.core.errors import RunError
from driftwork.core.method import Monitor
from driftwork.core.options import Count, Positive
from driftwork.core.random import normal
from driftwork.core.results import Assessment, Draws
from driftwork.core.target import Target
from driftwork.devices.memory import require_memory
from driftwork.methods.sampling.particles import ParticleSolver, Solution
from driftwork.methods.sampling.warmup.exploration import WarmupResult
from driftwork.methods.sampling.warmup.fitting import fit_one
from driftwork.methods.sampling.warmup.given import WarmStart
from driftwork.methods.sampling.whitening import Whitened
from driftwork.numerics import weights

# In standard deviations. `_MAX_SPREAD` is the error allowed in one, beyond that of the warm-up's.
_MAX_MOVE, _MAX_SHIFT, _MAX_SPREAD = 0.05, 0.25, 0.05
# For each particle. It keeps the kernel's matrix well conditioned in float32.
_RIDGE = 1e-3


class KernelFlow(ParticleSolver):
    """Particles follow `velocity`, in whitened coordinates, with the kernel exp(-|z - z'|² / h).

    Some bias is left, so they are compared with the warm-up's, which have none.

    Args:
        bandwidth: h. None: twice the median squared distance. A narrower kernel lets the cloud
            collapse, since in several dimensions a particle then feels no other.
        steps, lr: Of Adam, which moves the `particles`.
        warm_start: What to use in place of `warm_up`; see `warmed_up`.
    """

    takes_spins = False

    def __init__(
        self,
        target: Target,
        *,
        steps: Count = 500,
        particles: Annotated[int, Ge(2)] = 256,
        bandwidth: Positive | None = None,
        lr: Positive = 0.1,
        warm_start: WarmStart = None,
    ) -> None:
        super().__init__(target, particles, "model.particles", warm_start)
        require_memory(32 * particles**2, "model.particles")
        self.steps, self.particles, self.bandwidth, self.lr = steps, particles, bandwidth, lr

    @abstractmethod
    def velocity(self, z: Tensor, score: Tensor) -> Tensor: ...

    def kernel(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """The matrix K between the particles, and the repulsion Σⱼ ∇ⱼ k(zᵢ, zⱼ) on each."""
        squares = z.square().sum(-1)
        gaps = torch.addmm(squares + squares[:, None], z, z.T, alpha=-2).clamp_min_(0)
        # The median of a few rows is as good as that of all, which would be most of the cost.
        width = self.bandwidth or 2 * gaps[:: -(-len(z) // 16)].median().clamp_min(1e-12)
        kernel = gaps.div_(-width).clamp_min_(-40).exp_()
        return kernel, 2 / width * (kernel.sum(1, keepdim=True) * z - kernel @ z)

    def solve(self, found: WarmupResult, generator: torch.Generator, monitor: Monitor) -> Solution:
        space = Whitened(self.target, fit_one(found.x))
        z = normal((self.particles, self.target.dim), space.mean, generator)
        known = space.from_target(found.x)
        # Started at the warm-up's draws, they are in every mode, in the right numbers.
        order = found.reference.log_shares(found.x.double()).argmax(0).argsort(stable=True)
        picks = (2 * torch.arange(len(z), device=z.device) + 1) * len(known) // (2 * len(z))
        z = known[order[picks]] + 1e-3 * z
        mean, square, earlier = torch.zeros_like(z), torch.zeros_like(z), z
        for step in range(1, self.steps + 1):
            log_prob, score = self.target.with_score(space.to_target(z))
            velocity = self.velocity(z, score @ space.scale)
            # Adam, written out: making one of torch's optimisers takes longer than all the steps.
            mean.lerp_(velocity, 0.1)
            square.lerp_(velocity.square(), max(0.01, 1 / step))
            lr = self.lr * min(step / 50, 1, 2.02 - 2 * step / self.steps)
            z = z.addcdiv(mean, square.sqrt().add_(1e-8), value=lr)
            earlier = z if step == self.steps * 3 // 4 else earlier
            if step % -(-self.steps // 100) == 0:
                monitor.record(step, {"log_density": float(weights.finite_mean(log_prob))})
                monitor.show("moving", step / self.steps)
        x = space.to_target(z)
        if not x.isfinite().all():
            raise RunError("The particles flew apart. Try a lower model.lr.")
        metrics, warnings = _judged(z, earlier, known)
        log_probs = self.target(x)
        warnings += _spread_warnings([(z, known), (x, found.x)], log_probs, self.target(found.x))
        if lost := int((~log_probs.isfinite()).sum()):
            warnings.append(f"{lost} particles lie where the density is zero.")
        assessment = Assessment(Draws(x), metrics, warnings)
        return Solution(assessment, found.reference, "hmc", x.new_zeros(0), self.steps)

    def draw(self, n: int, generator: torch.Generator) -> Draws:
        """The particles themselves, repeated if more are asked for."""
        return Draws(self._resampled(n, generator))


class SVGD(KernelFlow):
    """Stein variational gradient descent (Liu and Wang, 2016): ż = E [k ∇ log ρ + ∇k].

    The arguments are those of `KernelFlow`.
    """

    def velocity(self, z: Tensor, score: Tensor) -> Tensor:
        kernel, repulsion = self.kernel(z)
        return torch.addmm(repulsion, kernel, score) / len(z)


class SmoothedFlow(KernelFlow):
    """ż = ∇ log ρ - ∇ log q, where q is the particles' own density.

    With a `bandwidth`, q is k ⋆ particles, so at rest they lack the kernel's variance, h / 2. By
    default the smoothing is undone: ∇ log q is -K⁻¹ ∇K, by Stein's identity (Li and Turner, 2018).
    """

    def velocity(self, z: Tensor, score: Tensor) -> Tensor:
        kernel, repulsion = self.kernel(z)
        if self.bandwidth:
            return score + repulsion / kernel.sum(1, keepdim=True)
        # The ridge damps both scores alike. On the particles' own alone, it would shrink each mode.
        both = torch.addmm(repulsion, kernel, score)
        kernel.diagonal().add_(_RIDGE * len(z))
        return torch.cholesky_solve(both, torch.linalg.cholesky_ex(kernel).L)


def _judged(z: Tensor, earlier: Tensor, known: Tensor) -> tuple[dict[str, float], list[str]]:
    ratio = float((z.var(0) / known.var(0)).mean())
    shift = float((z.mean(0) - known.mean(0)).abs().max())
    moved = max(float((f(z, 0) - f(earlier, 0)).abs().max()) for f in (torch.mean, torch.std))
    warnings = [] if moved < _MAX_MOVE else ["The particles have not come to rest. Raise steps."]
    if not shift < _MAX_SHIFT:
        warnings.append(
            f"A mean is {shift:.2f} standard deviations from the one that annealing finds."
        )
    return {"variance_ratio": ratio, "converged": moved < _MAX_MOVE}, warnings


def _spread_warnings(
    pairs: list[tuple[Tensor, Tensor]], log_probs: Tensor, known: Tensor
) -> list[str]:
    """`pairs` are the particles and the warm-up's draws in some coordinates; then log ρ at each."""
    gaps, errors = [], []
    for ours, theirs in pairs:
        gap = (ours.std(0) / theirs.std(0)).log()
        error = ((theirs - theirs.mean(0)) / theirs.std(0)).square().std(0) / 2 / len(theirs) ** 0.5
        gaps += [gap, gap.mean()[None]]
        errors += [error, error.norm()[None] / len(error)]
    # Modes that each shrink leave the overall spread as it was, but raise the mean of log ρ by the
    # dimension for each unit of the log of their width.
    dim = len(gaps[0])
    gaps.append((known.mean() - weights.finite_mean(log_probs))[None] / dim)
    errors.append(known.std()[None] / len(known) ** 0.5 / dim)
    excess = torch.cat(gaps).abs() - 3 * torch.cat(errors)
    if excess.max() < _MAX_SPREAD:
        return []
    ratio = float((2 * torch.cat(gaps)[excess.argmax()]).exp())
    return [
        f"Along an axis, or within a mode, the particles have {ratio:.0%} of the variance that "
        "annealing finds. Raise model.particles, or use model=distill."
    ]
