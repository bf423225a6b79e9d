"""A potential with knobs, as a method sees it."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor


@dataclass(frozen=True)
class Potential:
    """dx = -(`diffusion` / kT) ∇E(x, u) dt + √(2 `diffusion`) dW, while the knobs u are turned.

    Attributes:
        energy: E / kT, from points `(n, d)` and knobs `(n, k)` to `(n,)`.
        protocol: `(steps + 2, k)`: the knobs before the start, during each step, and after the end.
        bounds: `(2, k)`: how far the knobs may be turned, if the user has said.
    """

    energy: Callable[[Tensor, Tensor], Tensor]
    dim: int
    protocol: Tensor
    bounds: Tensor | None
    duration: float
    diffusion: float
    temperature: float

    @property
    def dt(self) -> float:
        return self.duration / (len(self.protocol) - 2)
