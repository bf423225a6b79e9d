"""The scale of the return and the temperature, which make an agent invariant to reward units."""

import math
from dataclasses import dataclass

import numpy as np

from driftwork.core.environment import Spaces
from driftwork.core.errors import InputError

_LEAST, _MOST = 1e-6, 30.0


@dataclass
class ReturnScale:
    """The root mean square of the discounted return so far, over every step taken."""

    discount: float
    running: list[float]
    squares: float = 0.0
    steps: int = 0

    def observe(self, rewards: np.ndarray, first: np.ndarray) -> None:
        running = rewards + self.discount * (1 - first) * self.running
        self.running = running.tolist()
        self.squares += float(running @ running)
        self.steps += len(running)

    @property
    def value(self) -> float:
        return math.sqrt(self.squares / self.steps) or 1.0


def entropy_goal(spaces: Spaces, entropy: float | None) -> float:
    """`entropy` is a share of the most that choices can have, or nats for each entry of a Box."""
    if spaces.choices:
        entropy, lowest, most = 0.4 if entropy is None else entropy, 0.0, 1.0
    else:
        entropy, lowest, most = -0.5 if entropy is None else entropy, -8.0, 0.68
    if not lowest < entropy < most:
        raise InputError(f"model.entropy must lie between {lowest:g} and {most:g} here.")
    return entropy * (math.log(spaces.choices) if spaces.choices else spaces.action_size)


@dataclass
class Temperature:
    """α, in units of the return's scale. Unless `fixed`, it steers the entropy to `goal`.

    Attributes:
        fixed: α in the units of the reward.
        size: The miss of that goal at which α moves at its full `rate`.
    """

    fixed: float | None
    goal: float
    size: float
    tuned: float = 0.01
    rate: float = 0.02

    def value(self, unit: float) -> float:
        return self.tuned if self.fixed is None else self.fixed / unit

    def tune(self, entropy: float) -> None:
        """A step of dual ascent on log α. The limits let it come back from a stretch in which no
        temperature could reach the goal, as when every action is as good as any other."""
        shortfall = min(max((self.goal - entropy) / self.size, -1), 1)
        self.tuned = min(max(self.tuned * math.exp(self.rate * shortfall), _LEAST), _MOST)

    def state_dict(self) -> dict[str, float]:
        return {"tuned": self.tuned}

    def load_state_dict(self, state: dict[str, float]) -> None:
        self.tuned = state["tuned"]
