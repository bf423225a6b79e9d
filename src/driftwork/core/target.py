"""A density as a method sees it: values and scores on all of R^d, and nothing else."""

from collections.abc import Callable

import torch
from torch import Tensor

from driftwork.core.particles import Particles

LogDensity = Callable[[Tensor], Tensor]
WithScore = Callable[[Tensor], tuple[Tensor, Tensor]]


class Target:
    """An unnormalised log-density, `(n, d) -> (n,)`, that counts its evaluations.

    NaN and +inf are counted and returned as -inf, which is zero weight; the score is zero there.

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

    @torch.no_grad()
    def __call__(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        return self._tally(x, torch.cat([self._log_density(part) for part in x.split(self._batch)]))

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

    def _tally(self, x: Tensor, value: Tensor) -> Tensor:
        # A trajectory that blew up is the sampler's doing, so it is not held against the density.
        sane = x.square().sum(-1) < 1e30
        defined = value < torch.inf
        self._evaluations += len(x)
        self._undefined += (sane & ~defined).sum()
        return torch.where(sane & defined, value, -torch.inf)
