"""An environment as an agent sees it: observations are rows of numbers, and so are actions."""

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from driftwork.core.random import derive_seed

_USES = ("training", "validation", "test")
_SEEDS = 2**29


def episode_seed(use: str, *identity: int) -> int:
    """Each use has a range of its own. All are below 2³¹, which is what simulators in C take."""
    return _USES.index(use) * _SEEDS + derive_seed(*identity) % _SEEDS


@dataclass(frozen=True)
class ObservationPart:
    """One array of an observation.

    Attributes:
        path: The keys that lead to it in a Dict or a Tuple.
        counts: For each entry of a discrete field, how many values it has. Empty otherwise.
        starts: The lowest of those values.
    """

    path: list[str]
    shape: list[int]
    counts: list[int]
    starts: list[int]

    @property
    def name(self) -> str:
        return ".".join(self.path)

    @property
    def size(self) -> int:
        return math.prod(self.shape)


@dataclass(frozen=True)
class Spaces:
    """A row of observation is its fields, end to end. A row of action is an index or in [−1, 1].

    Attributes:
        choices: The number of discrete actions, or 0 if they are continuous.
        low: The bounds of each entry of an action, in the environment's units; with `high`.
    """

    fields: list[ObservationPart]
    choices: int
    action_shape: list[int]
    action_dtype: str
    low: list[float]
    high: list[float]

    @functools.cached_property
    def size(self) -> int:
        return sum(field.size for field in self.fields)

    @property
    def action_size(self) -> int:
        return len(self.low)

    @functools.cached_property
    def counts(self) -> list[int]:
        """For each entry of an observation, its number of values, or 0 if it is continuous."""
        return [n for field in self.fields for n in field.counts or [0] * field.size]

    @functools.cached_property
    def starts(self) -> list[int]:
        return [n for field in self.fields for n in field.starts or [0] * field.size]

    @property
    def names(self) -> list[str]:
        return [
            f"{field.name or 'observation'}{list(index) or ''}"
            for field in self.fields
            for index in np.ndindex(*field.shape)
        ]

    def actions(self, rows: Tensor) -> Tensor:
        """Rows of action in the environment's units, shape and dtype, on the CPU."""
        low, high = self._bounds
        rows = rows.to("cpu", low.dtype)
        scaled = rows + low if self.choices else low.lerp(high, (rows + 1) / 2).clamp(low, high)
        return scaled.unflatten(-1, self.action_shape) if self.action_shape else scaled.squeeze(-1)

    @functools.cached_property
    def _bounds(self) -> tuple[Tensor, ...]:
        return torch.from_numpy(np.array([self.low, self.high], self.action_dtype)).unbind()


@dataclass(frozen=True)
class Outcomes:
    """A finite environment's rules: one entry for each thing that can follow a state and action."""

    state: Tensor
    action: Tensor
    probability: Tensor
    successor: Tensor
    reward: Tensor
    terminated: Tensor


class Simulator(Protocol):
    """One copy of an environment. All that it returns has been checked."""

    def reset(self, seed: int) -> np.ndarray: ...

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool]:
        """The next observation, the reward, and whether the episode is terminated or truncated."""


@dataclass(frozen=True)
class Environment:
    """What an agent is given.

    Attributes:
        simulator: Makes a fresh copy.
        outcomes: Gives the rules, if the environment publishes them. Only a planner may ask.
    """

    spaces: Spaces
    simulator: Callable[[], Simulator]
    outcomes: Callable[[], Outcomes] | None = None
