"""Copies of an environment that are stepped in turn, and can be put back where they were."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from driftwork.core.environment import Environment, Simulator, Spaces, episode_seed
from driftwork.core.errors import RunError

_RECENT = 10


class Transitions(NamedTuple):
    """Views of the columns of rows. `first` marks the transition that opens an episode."""

    observation: Tensor
    action: Tensor
    successor: Tensor
    reward: Tensor
    terminated: Tensor
    first: Tensor

    @staticmethod
    def width(spaces: Spaces) -> int:
        return 2 * spaces.size + spaces.action_size + 3

    @staticmethod
    def of(rows: Tensor, spaces: Spaces) -> "Transitions":
        *arrays, scalars = rows.split([spaces.size, spaces.action_size, spaces.size, 3], -1)
        return Transitions(*arrays, *scalars.unbind(-1))


@dataclass
class _Episode:
    number: int = 0
    total: float = 0.0
    actions: list[Any] = field(default_factory=list)


class Lanes:
    """In a round, each copy takes one step and fills one of `rows`.

    A simulator cannot be stored as plain data. So each episode has a seed of its own, and is
    restored by playing its actions again; Gymnasium's vector classes can do neither.

    Attributes:
        observations: What each copy shows now.
        recent: The returns of the latest episodes.
    """

    def __init__(self, environment: Environment, count: int) -> None:
        self.environment, self.count, self.seed = environment, count, 0
        self.rows = np.zeros((count, Transitions.width(environment.spaces)))
        self.observations = np.zeros((count, environment.spaces.size))
        self.recent: list[float] = []
        self._episodes = [_Episode() for _ in range(count)]
        self._simulators: list[Simulator] = []

    @property
    def episodes(self) -> list[int]:
        """The number of each copy's current episode."""
        return [episode.number for episode in self._episodes]

    def start(self, seed: int) -> None:
        self.seed = seed
        self._simulators = [self.environment.simulator() for _ in range(self.count)]
        for lane in range(self.count):
            self._begin(lane)

    def plan(self, actions: Tensor) -> None:
        """Set the actions of the next round."""
        spaces = self.environment.spaces
        self.rows[:, spaces.size : spaces.size + spaces.action_size] = actions.cpu().numpy()
        self._actions = spaces.actions(actions).numpy()
        if not np.isfinite(self.rows).all():
            raise RunError("Training diverged: an action is not a number. Try a lower model.lr.")

    def step(self, lane: int) -> None:
        if not self._simulators:
            self._restore()
        episode, row, size = self._episodes[lane], self.rows[lane], self.observations.shape[1]
        observation, reward, terminated, truncated = self._simulators[lane].step(
            self._actions[lane]
        )
        row[:size], row[-3 - size : -3] = self.observations[lane], observation
        row[-3:] = reward, terminated, not episode.actions
        self.observations[lane] = observation
        episode.total += reward
        episode.actions.append(self._actions[lane].tolist())
        if terminated or truncated:
            self.recent = [*self.recent[1 - _RECENT :], episode.total]
            self._begin(lane)

    def state(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "recent": self.recent,
            "rows": self.rows.tolist(),
            "observations": self.observations.tolist(),
            "planned": self._actions.tolist(),
            "episodes": [asdict(episode) for episode in self._episodes],
        }

    def load(self, state: dict[str, Any]) -> None:
        """No simulator is made until a step is taken."""
        self.seed, self.recent = state["seed"], state["recent"]
        self.rows[:], self.observations[:] = state["rows"], state["observations"]
        self._actions = np.array(state["planned"], self.environment.spaces.action_dtype)
        self._episodes = [_Episode(**episode) for episode in state["episodes"]]
        self._simulators = []

    def _begin(self, lane: int) -> None:
        self._episodes[lane] = _Episode(self._episodes[lane].number + 1)
        self.observations[lane] = self._reset(lane)

    def _reset(self, lane: int) -> np.ndarray:
        seed = episode_seed("training", self.seed, lane, self._episodes[lane].number)
        return self._simulators[lane].reset(seed)

    def _restore(self) -> None:
        self._simulators = [self.environment.simulator() for _ in range(self.count)]
        for lane in range(self.count):
            if not self._retrace(lane):
                # The environment does not follow its seed, so this episode is left unfinished.
                self._begin(lane)

    def _retrace(self, lane: int) -> bool:
        observation = self._reset(lane)
        for action in np.array(self._episodes[lane].actions, self._actions.dtype):
            observation, _, terminated, truncated = self._simulators[lane].step(action)
            if terminated or truncated:
                return False
        return np.array_equal(observation, self.observations[lane])
