"""Spins of ±1 that like to agree: all with all, or with their neighbours on a torus."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.options import Dimension
from driftwork.numerics.spins import all_states
from driftwork.problems.densities.base import Density

_WIDEST_EXACT = 10


class Ising(Density):
    """log ρ = β (Σ_{i≠j} σᵢσⱼ / dim + `field` Σ σ); on a `lattice`, the sum is over its bonds.

    Its score is each spin's local field, since log ρ is linear in any one spin. `figures` adds
    plots of plain and annealed chains to a run.
    """

    plotted, by_observables = False, True

    def __init__(
        self,
        *,
        dim: Dimension = 20,
        beta: float = 2.0,
        field: float = 0.0,
        lattice: bool = False,
        figures: bool = False,
    ) -> None:
        super().__init__(dim, [f"s{i}" for i in range(dim)])
        self.beta, self.field, self.figures = beta, field, figures
        self.side = math.isqrt(dim) if lattice else 0
        if lattice and (self.side**2 != dim or self.side < 3):
            raise InputError(f"On a lattice, target.dim={dim} must be a square, such as 64.")
        if not lattice:
            self.colours = torch.arange(dim)
            self.log_z = float(self.log_counts().logsumexp(0))
            return
        # A chequerboard; an odd side needs a third colour.
        ring = torch.arange(self.side) % 2
        ring[-1] += 2 * (self.side % 2)
        self.colours = ((ring[:, None] + ring) % (2 + self.side % 2)).flatten()
        self.log_z = self._by_transfer() if self.side <= _WIDEST_EXACT else None

    def forward(self, x: Tensor) -> Tensor:
        return self.with_score(x)[0]

    def with_score(self, x: Tensor) -> tuple[Tensor, Tensor]:
        if self.side:
            rows = x.view(len(x), self.side, self.side)
            pull = rows.roll(1, 1) + rows.roll(-1, 1) + rows.roll(1, 2) + rows.roll(-1, 2)
            pull = pull.flatten(1)
        else:
            pull = (x.sum(-1, keepdim=True) - x) * (2 / self.dim)
        score = pull.add_(self.field).mul_(self.beta)
        return (x * (score + self.beta * self.field)).sum(-1) / 2, score

    def observe(self, x: Tensor) -> Mapping[str, Any]:
        mean = x.mean(-1)
        return {
            "magnetisation": mean,
            "its_size": mean.abs(),
            "its_sign": mean.sign(),
            "log_density": self(x),
        }

    def log_counts(self) -> Tensor:
        """Fully connected: the log of the mass with 0, 1, ... spins up."""
        up = torch.arange(self.dim + 1, dtype=torch.float64)
        total = 2 * up - self.dim
        ways = math.lgamma(self.dim + 1) - (up + 1).lgamma() - (self.dim - up + 1).lgamma()
        return ways + self.beta * ((total.square() - self.dim) / self.dim + self.field * total)

    def _by_transfer(self) -> float | None:
        rows = all_states(self.side)
        own = (rows * (rows.roll(1, 1) + self.field)).sum(-1) / 2
        logs = self.beta * (rows @ rows.T + own + own[:, None])
        total = float(torch.linalg.eigvalsh((logs - logs.max()).exp()).pow(self.side).sum())
        return math.log(total) + self.side * float(logs.max()) if total > 1e-6 else None
