"""A free energy of densities, and where its gradient flow starts."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

Term = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class FreeEnergy:
    """F[ρ] = ∫ V ρ + ½ ∬ W(x - y) ρ ρ + `collective`[ρ] + T ∫ ρ log ρ.

    It flows as ∂ρ/∂t = ∇ · (m(ρ) ∇ δF/δρ) from N(`mean`, `std`²) at t = 0 to t = `horizon`.

    Attributes:
        potential, interaction: V and W, from `(n, d)` to `(n,)`.
        collective: From equally weighted points `(n, d)` to one number.
        mobility: m, from densities `(n,)` to `(n,)`. With none, m(ρ) = ρ: the Wasserstein flow.
    """

    mean: Tensor
    std: Tensor
    horizon: float
    temperature: float
    potential: Term | None = None
    interaction: Term | None = None
    collective: Term | None = None
    mobility: Term | None = None

    @property
    def dim(self) -> int:
        return len(self.mean)

    def energy(self, x: Tensor, partners: int) -> Tensor:
        """F without the entropy, for points in random order that each meet the next `partners`."""
        total = x.sum() * 0
        if self.potential:
            total = total + self.potential(x).mean()
        if self.interaction and (count := min(partners, len(x) // 2)):
            others = torch.cat([x[1:], x[:count]]).unfold(0, count, 1).mT
            total = total + self.interaction((x.unsqueeze(1) - others).flatten(0, 1)).mean() / 2
        return total + self.collective(x) if self.collective else total
