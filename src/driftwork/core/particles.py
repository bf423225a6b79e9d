"""Identical particles in empty space, and coordinates that leave out their centre of mass."""

from dataclasses import dataclass
from functools import cache

import torch
from torch import Tensor


@dataclass(frozen=True)
class Particles:
    """`count` identical particles in `space` dimensions, whose density is unchanged by moving,
    rotating, mirroring or relabelling them.
    """

    count: int
    space: int

    @property
    def dim(self) -> int:
        return (self.count - 1) * self.space

    def basis(self, like: Tensor) -> Tensor:
        """`(count, count - 1)`: orthonormal columns that each sum to zero."""
        return _matrices(self.count, like.device, like.dtype)[0]

    def incidence(self, like: Tensor) -> Tensor:
        """`(pairs, count)`: +1 at the first particle of a pair, and -1 at the second."""
        return _matrices(self.count, like.device, like.dtype)[1]

    def positions(self, x: Tensor) -> Tensor:
        """From `(n, dim)` to `(n, count, space)`, centred. Volumes are kept."""
        return self.basis(x) @ x.unflatten(-1, (-1, self.space))

    def coordinates(self, positions: Tensor) -> Tensor:
        return (self.basis(positions).T @ positions).flatten(-2)

    def separator(self, like: Tensor) -> Tensor:
        """`(space · pairs, dim)`: from coordinates to the vectors between pairs, axis by axis."""
        return _separator(self, like.device, like.dtype)


@cache
def _matrices(count: int, device: torch.device, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
    # Helmert's contrasts, which are the same on every machine, as a QR factor need not be.
    size = torch.arange(1, count, dtype=torch.float64)
    row = torch.arange(count).unsqueeze(-1)
    basis = ((row < size).double() - size * (row == size)) / (size * (size + 1)).sqrt()
    first, second = torch.eye(count)[torch.triu_indices(count, count, 1)]
    return basis.to(device, dtype), (first - second).to(device, dtype)


@cache
def _separator(particles: Particles, device: torch.device, dtype: torch.dtype) -> Tensor:
    basis, incidence = _matrices(particles.count, device, dtype)
    axes = torch.eye(particles.space).to(basis)
    return torch.einsum("pk,ab->apkb", incidence @ basis, axes).reshape(-1, particles.dim)
