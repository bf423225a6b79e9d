"""A density as a method sees it: values and scores on all of R^d, and nothing else."""

from collections.abc import Callable
from typing import Any, Self

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.particles import Particles

LogDensity = Callable[[Tensor], Tensor]
WithScore = Callable[[Tensor], tuple[Tensor, Tensor]]

# A formula for the score and autograd agree to rounding; a part that autograd misses is far larger.
_SAME_SCORE = 1e-3


class Target:
    """An unnormalised log-density log ρ on R^d, as every sampler takes it.

        target = Target(lambda x: -(x**4).sum(-1), dim=2)
        target = Target.from_energy(energy, dim=2, temperature=2.5)

    `target(x)` is differentiable in `x`, and `with_score(x)` also gives ∇ log ρ. Each point is
    counted in `evaluations`. NaN and +inf are counted in `undefined` and returned as -inf, which is
    zero weight; the score is zero there. For bounds or NumPy, use `PythonDensity(...).target()`.

    Args:
        log_density: In torch, from a batch `(n, dim)` to `(n,)`. For a function of one point, give
            `torch.vmap(function)`.
        with_score: Values and gradients together, where that beats autograd or replaces it.
        dtype, device: Of the points that the function is given.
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

    @classmethod
    def from_energy(
        cls, energy: LogDensity, dim: int, temperature: float = 1.0, **options: Any
    ) -> Self:
        """log ρ = -`energy` / `temperature`. The options are the constructor's."""
        if not temperature > 0:
            raise InputError(f"temperature={temperature}: it should be above zero.")
        return cls(lambda x: energy(x) / -temperature, dim, **options)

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
            values = [self._values(part) for part in x.split(self._batch)]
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

    def _values(self, x: Tensor) -> Tensor:
        value = self._log_density(x)
        # A column `(n, 1)` would be broadcast against every row, with no error.
        if not isinstance(value, Tensor) or value.shape != x.shape[:-1]:
            found = tuple(value.shape) if isinstance(value, Tensor) else type(value).__name__
            raise InputError(
                f"A target's function must give a tensor with one value for each row. Given the "
                f"shape {tuple(x.shape)}, it gave {found}."
            )
        return value

    def _differentiate(self, x: Tensor) -> tuple[Tensor, Tensor]:
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            value = self._values(x)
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
