"""Gaussian variational inference."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor

from driftwork.core.method import SILENT, Monitor, Solver
from driftwork.core.options import Count
from driftwork.core.random import normal
from driftwork.core.results import Assessment, Draws
from driftwork.core.state import Stored
from driftwork.core.target import Target
from driftwork.devices.memory import require_memory
from driftwork.methods.sampling.learned import assess_weights
from driftwork.methods.sampling.warmup.exploration import WarmupResult
from driftwork.methods.sampling.warmup.given import WarmStart, warmed_up
from driftwork.numerics import weights
from driftwork.numerics.covariance import cholesky_of_rows
from driftwork.numerics.mixture import Mixture

_RATE, _NO_TAIL, _MAX_SLOPE = 0.3, 1e-300, 0.25


@dataclass(frozen=True)
class Fit:
    """`slope` is the size of the mean gradient over the last steps, in whitened coordinates."""

    q: Mixture
    warmup: WarmupResult
    slope: float


class GaussianVI(Solver):
    """Minimises KL(q ‖ ρ) by the Bures-Wasserstein gradient flow (Lambert et al., 2022).

    Each Gaussian follows the affine part of ∇ log(ρ / q), in the coordinates that it whitens, so
    conditioning does not slow it. A step multiplies the covariance's factor by I + h G, with
    |h G| ≤ 1/2, so the covariance stays positive. At q = ρ the field, and its noise, are zero.

    Args:
        components, covariance: Of the mixture q.
        steps, batch_size: Each component's draws in a step are at least four for each dimension.
        warm_start: What to use in place of `warm_up`; see `warmed_up`.
    """

    weighted, steps_taken = True, 0
    found: Stored[Fit]

    def __init__(
        self,
        target: Target,
        *,
        steps: Count = 200,
        covariance: Literal["full", "diagonal"] = "full",
        components: Count = 1,
        batch_size: Count = 256,
        warm_start: WarmStart = None,
    ) -> None:
        super().__init__()
        self.warm_start, self.steps_taken = warm_start, steps
        self.target, self.steps, self.diagonal = target, steps, covariance == "diagonal"
        self.components, self.batch_size = components, max(batch_size, 4 * target.dim)
        require_memory(100 * components * target.dim * self.batch_size, "model.components")

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        found = warmed_up(self.warm_start, self.target, generator, monitor)
        start = self._start(found)
        course = descend(self.target, start, self.steps, self.batch_size, self.diagonal, generator)
        slopes = []
        for step, (q, elbo, slope) in enumerate(course, 1):
            slopes += [slope] * (step > 0.75 * self.steps)
            monitor.record(step, {"elbo": elbo})
            monitor.show("descending", step / self.steps)
            self.found = Fit(q, found, torch.inf)
        mean = torch.stack(slopes).mean(0).abs().amax(-1) @ self.found.q.log_weight.exp()
        self.found = replace(self.found, slope=float(mean))

    @property
    def reference(self) -> Mixture:
        return self.found.warmup.reference

    def draw(self, n: int, generator: torch.Generator) -> Draws:
        x = self.found.q.sample(n, self.target.origin(), generator)
        return Draws(x, self.reverse_log_weight(x, generator))

    def reverse_log_weight(self, x: Tensor, generator: torch.Generator) -> Tensor:
        return self.target(x).double() - self.found.q.log_density(x.double())

    def assess(self, n: int, generator: torch.Generator) -> Assessment:
        found = assess_weights(self, self.found.warmup, n, generator)
        converged = self.found.slope < _MAX_SLOPE
        warnings = [] if converged else ["The descent has not converged. Raise steps."]
        metrics = found.figures | {"converged": converged}
        return Assessment(found.draws, metrics, found.doubts + warnings)

    def _start(self, found: WarmupResult) -> Mixture:
        """The warm-up's heaviest components, and any more that are wanted at its particles."""
        reference, count = found.reference, self.components
        kept = reference.log_weight.argsort(descending=True)[:count]
        extra = found.x[: count - len(kept)].double()
        owners = reference.log_shares(extra).argmax(0) if len(extra) else kept[:0]
        mean = torch.cat([reference.mean[kept], extra.lerp(reference.mean[owners], 0.5)])
        even = mean.new_zeros(len(mean)).log_softmax(0)
        return Mixture(even, mean, reference.scale[torch.cat([kept, owners])])


def descend(
    target: Target, start: Mixture, steps: int, n: int, diagonal: bool, generator: torch.Generator
) -> Iterator[tuple[Mixture, float, Tensor]]:
    """After each step: q, the ELBO before it, and each component's whitened gradient."""
    count, dim = start.mean.shape
    q, identity = replace(start, tail=_NO_TAIL), torch.eye(dim).to(start.mean)
    if diagonal:
        q = replace(q, scale=torch.linalg.inv(q.scale).norm(dim=1).reciprocal().diag_embed())
    for step in range(steps):
        # Mirrored and whitened draws make every average exact for a Gaussian target.
        half = torch.linalg.qr(normal((count, n // 2, dim), q.mean, generator)).Q * (n // 2) ** 0.5
        z = torch.cat([half, -half], 1)
        x = (q.mean[:, None] + z @ q.scale.mT).flatten(0, 1)
        (log_p, score), (log_q, own) = target.with_score(x), q.with_score(x)
        field = (score - own).view_as(z) * log_p.isfinite().view(count, -1, 1)
        gain = weights.finite_mean((log_p - log_q).view(count, -1)).nan_to_num(-1e30)
        bend = z.mT @ field @ q.scale / z.shape[1]
        bend = bend * identity if diagonal else (bend + bend.mT) / 2
        # A diagonal would whiten the mean's gradient badly, so there the start's factor does it.
        frame = start.scale if diagonal else q.scale
        push = field.mean(1, keepdim=True) @ frame

        rate = _RATE / (1 + 20 * max(0.0, 2 * step / steps - 1))
        sizes, axes = torch.linalg.eigh(bend)
        changes = (rate * sizes / 2).clamp(-0.5, 0.5)
        stretch = identity + (axes * changes[:, None]) @ axes.mT
        # Along a direction that is far too wide yet, a whole step would overshoot.
        move = (push @ axes / (1 - sizes).clamp_min(1)[:, None]) @ axes.mT * rate
        elbo = gain @ q.log_weight.exp()
        log_weight = (
            (q.log_weight + rate * (gain - elbo).clamp(-3, 3)).log_softmax(0).clamp_min(-30)
        )
        scale = torch.stack([cholesky_of_rows(each.T) for each in q.scale @ stretch])
        q = Mixture(log_weight, q.mean + (move @ frame.mT)[:, 0], scale, _NO_TAIL)
        yield q, float(elbo), torch.cat([push[:, 0], bend.flatten(1) / 2], 1)
