"""The first and second derivatives of each step of given paths, for a sweep back through them."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from driftwork.core.system import Dynamics
from driftwork.methods.control.paths import advance

# Up to this many numbers a step, calls cost more than a backward pass for each output.
_SMALL, _AT_ONCE = 2**14, 2**22


class Expansion:
    """About `points (steps, n, d + m)`: states, and then controls.

    Differences of the Hamiltonian's gradient give its Hessian from the same backward pass. It is
    linear in the costate, so the steps of a small autonomous system can all be taken together.
    """

    def __init__(self, system: Dynamics, points: Tensor) -> None:
        self.system, self.points, self.dim = system, points, len(system.start)
        self.delta = 1e-5 * points.flatten(0, 1).std(0).nan_to_num(1.0).clamp_min(1e-3)
        self.probes = pad(self.delta.diag(), (0, 0, 1, 0))
        self.tables: list[tuple[Tensor, Tensor]] = []
        size = points.shape[1] * self.probes.numel() * (self.dim + 1)
        if system.autonomous and size <= _SMALL and len(points) > 1:
            # The last step is another function: it has the terminal reward.
            for part in points[:-1].split(_AT_ONCE // size):
                self.tables += zip(*self._by_output(part), strict=True)

    def at(self, k: int, costate: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The step's Jacobian `(n, d + m, d)`, and the Hamiltonian's gradient and Hessian."""
        weights = pad(costate, (0, 1), value=1.0).unsqueeze(1)
        if k < len(self.tables):
            jacobian, table = self.tables[k]
            both = (weights @ table).view(len(costate), len(self.probes), -1)
        else:
            jacobian, (both,) = self._expanded(k, self.points[k], [weights])
        both = both.nan_to_num(0.0, 0.0, 0.0)
        return jacobian, both[:, 0], both[:, 1:]

    def _by_output(self, points: Tensor) -> tuple[Tensor, Tensor]:
        jacobian, each = self._expanded(0, points, list(torch.eye(self.dim + 1).to(points)))
        return jacobian, torch.stack(each, 2).flatten(3)

    def _expanded(
        self, k: int, points: Tensor, weights: list[Tensor]
    ) -> tuple[Tensor, list[Tensor]]:
        """The Jacobian and, for each weighting of the outputs, a gradient above its Hessian."""
        with torch.enable_grad():
            at = (points.unsqueeze(-2) + self.probes).requires_grad_()
            flat = at.flatten(0, -2)
            state, kick = pad(flat[:, : self.dim], (0, 1)), flat[:, self.dim :] * self.system.dt
            after = advance(self.system, k, state, kick).view(*at.shape[:-1], -1)
            # Summed here, since passing the weights to torch makes it import its symbolic shapes.
            slopes = [
                torch.autograd.grad((after * each).sum(), at, retain_graph=True)[0]
                for each in weights
            ]
        jacobian = self._differenced(after.detach()[..., :-1])[..., 1:, :]
        return jacobian.nan_to_num(0.0, 0.0, 0.0), [self._differenced(each) for each in slopes]

    def _differenced(self, values: Tensor) -> Tensor:
        first = values[..., :1, :]
        return torch.cat([first, (values[..., 1:, :] - first) / self.delta[:, None]], -2)
