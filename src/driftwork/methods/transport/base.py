"""What the methods of transport share: they keep their points, and most join pairs of them."""

from abc import abstractmethod
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from driftwork.core.method import Solver
from driftwork.core.random import normal
from driftwork.core.results import from_plain, to_plain
from driftwork.core.snapshots import Snapshots

DEFAULT_EPSILON = 0.1


class TransportMethod(nn.Module):
    """Stores the snapshots, and a record of the type `kind` as `found`."""

    kind: ClassVar[type]
    found: Any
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

    def get_extra_state(self) -> dict[str, Any]:
        found = to_plain(getattr(self, "found", None))
        return {"points": to_plain(self.snapshots), "epsilon": self._epsilon, "found": found}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        device = self.snapshots.x.device
        self.snapshots = from_plain(Snapshots, state["points"], device)
        self._epsilon = state["epsilon"]
        if state["found"]:
            self.found = from_plain(self.kind, state["found"], device)


class Coupler(TransportMethod, Solver):
    """Sends each point to an end, along a straight line or, if `noisy`, a Brownian bridge."""

    noisy = False

    @property
    def steps_taken(self) -> int:
        return 1

    @abstractmethod
    def end(self, x: Tensor, backward: bool, generator: torch.Generator) -> Tensor: ...

    def move(self, x: Tensor, time: float, backward: bool, generator: torch.Generator) -> Tensor:
        between = x.lerp(self.end(x, backward, generator).to(x), 1 - time if backward else time)
        width = (self.epsilon * time * (1 - time)) ** 0.5 if self.noisy else 0.0
        return between + width * normal(x.shape, x, generator)
