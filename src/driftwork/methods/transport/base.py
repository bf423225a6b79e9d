"""What the methods of transport share: they keep their points, and most join pairs of them."""

from abc import abstractmethod
from typing import Any

import torch
from torch import Tensor

from driftwork.core.method import Solver
from driftwork.core.random import normal
from driftwork.core.snapshots import Snapshots
from driftwork.core.state import Stateful, Stored

DEFAULT_EPSILON = 0.1


class TransportMethod(Stateful):
    """Stores the snapshots, and what it has `found`."""

    snapshots: Stored[Snapshots]
    _epsilon: Stored[float | None]
    found: Stored[Any]
    plans = False

    def __init__(self, snapshots: Snapshots, epsilon: float | None = None) -> None:
        super().__init__()
        self.snapshots, self._epsilon, self._chosen = snapshots, epsilon, epsilon is not None

    @property
    def epsilon(self) -> float:
        self._epsilon = self._epsilon or DEFAULT_EPSILON * self.unit()
        return self._epsilon

    def unit(self) -> float:
        """Less if the noise would swamp a narrow column on the way, as far as fits still work."""
        usual = self.snapshots.variance()
        return max(min(usual, 20 * self.snapshots.narrowest()), 1e-3 * usual)

    def noise_warnings(self) -> list[str]:
        """The ends can be right while a column is mostly noise between them."""
        if self._chosen or not (ratio := self.epsilon / 4 / self.snapshots.narrowest()) > 1:
            return []
        return [
            f"At half time the bridge's noise is {ratio**0.5:.1f} times the spread of the "
            "narrowest column. Use source.standardise=true, or choose model.epsilon."
        ]


class Coupler(TransportMethod, Solver):
    """Sends each point to an end, along a straight line or, if `noisy`, a Brownian bridge."""

    noisy = False
    steps_taken = 1

    @abstractmethod
    def end(self, x: Tensor, backward: bool, generator: torch.Generator) -> Tensor:
        """A partner in the other set for each point."""

    def move(self, x: Tensor, time: float, backward: bool, generator: torch.Generator) -> Tensor:
        between = x.lerp(self.end(x, backward, generator).to(x), 1 - time if backward else time)
        width = (self.epsilon * time * (1 - time)) ** 0.5 if self.noisy else 0.0
        return between + width * normal(x.shape, x, generator)
