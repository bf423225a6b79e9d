"""A density as a method sees it: values and scores on all of R^d, and nothing else."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.particles import Particles

LogDensity = Callable[[Tensor], Tensor]
WithScore = Callable[[Tensor], tuple[Tensor, Tensor]]

# A formula for the score and autograd agree to rounding; a part that autograd misses is far larger.
_SAME_SCORE = 1e-3


class Target:
    """An unnormalised log-density, `(n, d) -> (n,)`, that counts its evaluations.

    NaN and +inf are counted and returned as -inf, which is zero weight; the score is zero there.
    `target(x)` is differentiable in `x`, with the score as its gradient.

    Args:
        with_score: Values and gradients together, where that beats autograd or replaces it.
        batch: The most rows given to the function at once, which bounds its memory.
        particles: Their symmetries, if the points are the coordinates of particles.
        colours: `(d,)`, if the points are spins of ±1. Spins of one colour do not interact, and
            the score is each one's local field.
    """

    def __init__(
        self,
        log_density: LogDensity,
        dim: int,
        *,
        with_score: WithScore | None = None,
        dtype: torch.dtype = torch.float32,
        device: torch.device | str = "cpu",
        batch: int = 4096,
        particles: Particles | None = None,
        colours: Tensor | None = None,
    ) -> None:
        self.dim, self.particles = dim, particles
        self.colours = None if colours is None else colours.to(device)
        self.dtype = dtype
        self.device = torch.device(device)
        # On the device, where the replays of a CUDA graph count too.
        self._evaluations, self._undefined = torch.zeros(2, dtype=torch.long, device=device)
        self._log_density = log_density
        self._with_score = with_score or self._differentiate
        self._batch = batch

    @property
    def evaluations(self) -> int:
        return int(self._evaluations)

    @property
    def undefined(self) -> int:
        """How many evaluations gave NaN or +inf."""
        return int(self._undefined)

    def origin(self) -> Tensor:
        """The zero vector, which also carries the target's dtype and device."""
        return torch.zeros(self.dim, dtype=self.dtype, device=self.device)

    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        if x.requires_grad and torch.is_grad_enabled():
            return _WithScore.apply(x, self)
        with torch.no_grad():
            values = [self._log_density(part) for part in x.split(self._batch)]
            return self._tally(x, torch.cat(values))

    @torch.no_grad()
    def with_score(self, x: Tensor) -> tuple[Tensor, Tensor]:
        x = x.to(self.dtype)
        if len(x) <= self._batch:
            value, score = self._with_score(x)
        else:
            values, scores = zip(*map(self._with_score, x.split(self._batch)), strict=True)
            value, score = torch.cat(values), torch.cat(scores)
        value = self._tally(x, value)
        return value, score.nan_to_num(0.0, 0.0, 0.0) * (value > -torch.inf).unsqueeze(-1)

    def _differentiate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            value = self._log_density(x)
            if not value.requires_grad:
                # A function may skip its formula when no point of the batch is in its support.
                return value, torch.zeros_like(x)
            (score,) = torch.autograd.grad(value.sum(), x)
        return value.detach(), score

    def _score_with_graph(self, x: Tensor, score: Tensor) -> Tensor:
        """`score` again, as a function of `x`, for second derivatives."""
        value, again = self._log_density(x), torch.zeros_like(x)
        self._evaluations += len(x)
        if value.requires_grad:
            (again,) = torch.autograd.grad(value.sum(), x, create_graph=True)
        if not (again - score).norm() <= _SAME_SCORE * (1 + score.norm()):
            raise InputError(
                "create_graph=True needs a target that is finite at these points, and that "
                "autograd can differentiate. This one has first derivatives only."
            )
        return again

    def _tally(self, x: Tensor, value: Tensor) -> Tensor:
        # A trajectory that blew up is the sampler's doing, so it is not held against the density.
        sane = x.square().sum(-1) < 1e30
        defined = value < torch.inf
        self._evaluations += len(x)
        self._undefined += (sane & ~defined).sum()
        return torch.where(sane & defined, value, -torch.inf)


class _WithScore(torch.autograd.Function):
    """Autograd alone would give NaN outside the support, and miss a function written in NumPy."""

    @staticmethod
    def forward(context: Any, x: Tensor, target: Target) -> Tensor:
        value, score = target.with_score(x.detach())
        context.save_for_backward(x, score)
        context.target = target
        return value

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        x, score = context.saved_tensors
        if torch.is_grad_enabled():
            score = context.target._score_with_graph(x, score)
        return gradient.unsqueeze(-1) * score, None
