"""Proximal steps of a free energy on a grid.

A step solves ρ' - ρ = τ ∇ · (m ∇ δF/δρ) at ρ', with Scharfetter and Gummel's fluxes. So ρ'
minimises F + d(ρ, ·)² / 2τ, where d is the grid's transport metric taken at ρ'. The matrix is an
M-matrix whose columns sum to one: for any τ, mass is kept and stays positive, and F falls.
"""

import numpy as np
import torch
from scipy import fft, sparse, special
from scipy.sparse.linalg import SuperLU, splu

from driftwork.core.errors import InputError, RunError
from driftwork.core.functional import FreeEnergy, Term
from driftwork.numerics.grids import Grid

Array = np.ndarray
_PASSES, _SETTLED, _MOST_HALVINGS = 25, 1e-5, 14


class GridFlow:
    """Its states are the masses in the cells, as NumPy arrays: the solves are SciPy's."""

    def __init__(self, functional: FreeEnergy, grid: Grid) -> None:
        self.functional, self.grid = functional, grid
        self.volume = float(grid.spacing.prod())
        self.potential = _values(functional.potential, grid.points)
        span = grid.spacing * (grid.cells - 0.5)
        gaps = Grid(-span, span, 2 * grid.cells - 1)
        points, contact = gaps.points.clone(), len(gaps.points) // 2
        points[contact] = 0
        # An energy that is infinite at contact counts as it is a fifth of a cell away.
        if functional.interaction and not functional.interaction(points[contact, None]).isfinite():
            points[contact] = grid.spacing / 5
        kernel = _values(functional.interaction, points).reshape(gaps.shape)
        self.padded = [fft.next_fast_len(size, real=True) for size in gaps.shape]
        self.spectrum = fft.rfftn(kernel, self.padded)
        below, above = (each.cpu().numpy() for each in grid.faces())
        self.below, self.above = below.ravel(), above.ravel()
        self.conductance = np.repeat(grid.spacing.cpu().numpy() ** -2.0, below.shape[1])
        self._factors: dict[float, SuperLU] = {}

    def start(self) -> Array:
        z = (self.grid.points - self.functional.mean) / self.functional.std
        return (-z.square().sum(-1) / 2).softmax(0).cpu().numpy()

    def free_energy(self, mass: Array) -> float:
        entropy = special.xlogy(mass, mass / self.volume).sum()
        energy = (mass * (self.potential + self._field(mass) / 2)).sum()
        return float(energy + self.functional.temperature * entropy)

    def step(self, mass: Array, tau: float, halvings: int = 0) -> Array:
        """Terms that depend on ρ' are iterated. If they do not settle, it takes two half steps."""
        new = mass
        for _ in range(_PASSES):
            # At the midpoint, the interaction's change is exactly its field times that of ρ.
            before, new = new, self._solve(mass, tau, self._field((mass + new) / 2), new)
            if self._linear or abs(new - before).sum() <= _SETTLED * abs(new - mass).sum() + 1e-13:
                return new
        if halvings == _MOST_HALVINGS:
            raise RunError("A proximal step did not settle. The density may be collapsing.")
        return self.step(self.step(mass, tau / 2, halvings + 1), tau / 2, halvings + 1)

    @property
    def _linear(self) -> bool:
        return not (self.functional.interaction or self.functional.mobility)

    def _field(self, mass: Array) -> Array | float:
        if not self.functional.interaction:
            return 0.0
        spectrum = fft.rfftn(mass.reshape(self.grid.shape), self.padded) * self.spectrum
        inside = (slice(self.grid.cells - 1, 2 * self.grid.cells - 1),) * len(self.padded)
        return fft.irfftn(spectrum, self.padded)[inside].ravel()

    def _solve(self, mass: Array, tau: float, field: Array | float, at: Array) -> Array:
        if not self._linear or tau not in self._factors:
            self._factors = {tau: self._factor(tau, self.potential + field, at)}
        new = self._factors[tau].solve(mass).clip(0)
        return new / new.sum()

    def _factor(self, tau: float, potential: Array, at: Array) -> SuperLU:
        temperature, below, above = self.functional.temperature, self.below, self.above
        rise = np.stack([potential[above] - potential[below], potential[below] - potential[above]])
        rates = (-rise).clip(0)
        if temperature:
            rates = temperature / special.exprel((rise / temperature).clip(max=700))
        rates = rates * tau * self.conductance
        if mobility := self.functional.mobility:
            density = torch.from_numpy((at[below] + at[above]).clip(1e-200) / 2 / self.volume)
            rates *= (mobility(density) / density).clamp(0, 1e12).numpy()
        sources, ends = np.concatenate([below, above]), np.concatenate([above, below])
        moves = sparse.csc_array((rates.ravel(), (ends, sources)), (len(at),) * 2)
        matrix = (sparse.diags_array(1 + moves.sum(0)) - moves).tocsc()
        # With no pivoting nothing cancels off the diagonal, so the least masses are right too.
        return splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})


@torch.no_grad()
def _values(term: Term | None, points: torch.Tensor) -> Array:
    values = term(points).cpu().numpy() if term else np.zeros(len(points))
    if not np.isfinite(values).all():
        raise InputError("The energy is not finite on the grid. Set model.lower and model.upper.")
    return values
