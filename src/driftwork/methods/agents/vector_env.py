"""Copies of an environment that are stepped in turn, and can be put back where they were."""

from dataclasses import asdict, dataclass, field
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from driftwork.core.environment import Environment, Simulator, Spaces, episode_seed
from driftwork.core.errors import RunError
from driftwork.core.process_group import ALONE, ProcessGroup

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


class VectorEnv:
    """In a round, each copy takes one step and fills one of `rows`.

    A simulator cannot be stored as plain data. So each episode has a seed of its own, and is
    restored by playing its actions again; Gymnasium's vector classes can do neither. Ranks take
    turns at the copies and tell each other what happened, so any one's state is the whole of it.

    Attributes:
        observations: Each copy's current observation.
        recent: The returns of the latest episodes.
    """

    def __init__(self, environment: Environment, count: int) -> None:
        self.environment, self.count, self.seed = environment, count, 0
        self.rows = np.zeros((count, Transitions.width(environment.spaces)))
        self.observations = np.zeros((count, environment.spaces.size))
        self.recent: list[float] = []
        self._episodes = [_Episode() for _ in range(count)]
        self._simulators: dict[int, Simulator] = {}

    @property
    def episodes(self) -> list[int]:
        """The number of each copy's current episode."""
        return [episode.number for episode in self._episodes]

    def start(self, seed: int) -> None:
        self.seed = seed
        for i in range(self.count):
            self._simulators[i] = self.environment.simulator()
            self._begin(i)

    def plan(self, actions: Tensor) -> None:
        """Set the actions of the next round."""
        spaces = self.environment.spaces
        self.rows[:, spaces.size : spaces.size + spaces.action_size] = actions.cpu().numpy()
        self._actions = spaces.actions(actions).numpy()
        if not np.isfinite(self.rows).all():
            raise RunError("Training diverged: an action is not a number. Try a lower model.lr.")

    def step(self, indices: range, team: ProcessGroup = ALONE) -> None:
        """If a simulator fails, nothing has changed."""
        width, size = self.rows.shape[1], self.observations.shape[1]
        results = np.zeros((len(indices), width + 2 + size))
        for i, result in zip(indices, results, strict=True):
            if i % team.size == team.rank:
                self._take(i, result[:width], result[width:])
        results = team.total(torch.from_numpy(results)).numpy() if team.size > 1 else results
        stepped = slice(indices.start, indices.stop)
        self.rows[stepped], self.observations[stepped] = results[:, :width], results[:, -size:]
        for i, scalars in zip(indices, results[:, width - 3 : -size].tolist(), strict=True):
            reward, _, first, ended, number = scalars
            episode = _Episode(int(number)) if first else self._episodes[i]
            episode.total += reward
            episode.actions.append(self._actions[i].tolist())
            if ended:
                self.recent = [*self.recent[1 - _RECENT :], episode.total]
            self._episodes[i] = _Episode(episode.number + 1) if ended else episode

    def state_dict(self) -> dict[str, Any]:
        return {
            "seed": self.seed,
            "recent": self.recent,
            "rows": self.rows.tolist(),
            "observations": self.observations.tolist(),
            "planned": self._actions.tolist(),
            "episodes": [asdict(episode) for episode in self._episodes],
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """No simulator is made until a step is taken."""
        self.seed, self.recent = state["seed"], state["recent"]
        self.rows[:], self.observations[:] = state["rows"], state["observations"]
        self._actions = np.array(state["planned"], self.environment.spaces.action_dtype)
        self._episodes = [_Episode(**episode) for episode in state["episodes"]]
        self._simulators = {}

    def _take(self, i: int, row: np.ndarray, after: np.ndarray) -> None:
        """Fill the transition, and `after`: whether it ended, its episode, the observation."""
        if i not in self._simulators:
            self._simulators[i] = self.environment.simulator()
            if not self._replay_episode(i):
                # The environment does not follow its seed, so this episode is left unfinished.
                self._begin(i)
        episode, size = self._episodes[i], self.observations.shape[1]
        observation, reward, terminated, truncated = self._simulators[i].step(self._actions[i])
        row[:] = self.rows[i]
        row[:size], row[-3 - size : -3] = self.observations[i], observation
        row[-3:] = reward, terminated, not episode.actions
        after[:2] = (ended := terminated or truncated), episode.number
        after[2:] = self._reset(i, episode.number + 1) if ended else observation

    def _begin(self, i: int) -> None:
        self._episodes[i] = _Episode(self._episodes[i].number + 1)
        self.observations[i] = self._reset(i, self._episodes[i].number)

    def _reset(self, i: int, number: int) -> np.ndarray:
        return self._simulators[i].reset(episode_seed("training", self.seed, i, number))

    def _replay_episode(self, i: int) -> bool:
        observation = self._reset(i, self._episodes[i].number)
        for action in np.array(self._episodes[i].actions, self._actions.dtype):
            observation, _, terminated, truncated = self._simulators[i].step(action)
            if terminated or truncated:
                return False
        return np.array_equal(observation, self.observations[i])
