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
        observations: What each copy shows now.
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
        for env_index in range(self.count):
            self._simulators[env_index] = self.environment.simulator()
            self._begin(env_index)

    def plan(self, actions: Tensor) -> None:
        """Set the actions of the next round."""
        spaces = self.environment.spaces
        self.rows[:, spaces.size : spaces.size + spaces.action_size] = actions.cpu().numpy()
        self._actions = spaces.actions(actions).numpy()
        if not np.isfinite(self.rows).all():
            raise RunError("Training diverged: an action is not a number. Try a lower model.lr.")

    def step(self, vector_env: range, team: ProcessGroup = ALONE) -> None:
        """If a simulator fails, nothing has changed."""
        width, size = self.rows.shape[1], self.observations.shape[1]
        news = np.zeros((len(vector_env), width + 2 + size))
        for env_index, new in zip(vector_env, news, strict=True):
            if env_index % team.size == team.rank:
                self._take(env_index, new[:width], new[width:])
        news = team.total(torch.from_numpy(news)).numpy() if team.size > 1 else news
        stepped = slice(vector_env.start, vector_env.stop)
        self.rows[stepped], self.observations[stepped] = news[:, :width], news[:, -size:]
        for env_index, scalars in zip(vector_env, news[:, width - 3 : -size].tolist(), strict=True):
            reward, _, first, ended, number = scalars
            episode = _Episode(int(number)) if first else self._episodes[env_index]
            episode.total += reward
            episode.actions.append(self._actions[env_index].tolist())
            if ended:
                self.recent = [*self.recent[1 - _RECENT :], episode.total]
            self._episodes[env_index] = _Episode(episode.number + 1) if ended else episode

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

    def _take(self, env_index: int, row: np.ndarray, after: np.ndarray) -> None:
        """Fill the transition, and then whether it ends its episode, its number, and what shows."""
        if env_index not in self._simulators:
            self._simulators[env_index] = self.environment.simulator()
            if not self._retrace(env_index):
                # The environment does not follow its seed, so this episode is left unfinished.
                self._begin(env_index)
        episode, size = self._episodes[env_index], self.observations.shape[1]
        observation, reward, terminated, truncated = self._simulators[env_index].step(
            self._actions[env_index]
        )
        row[:] = self.rows[env_index]
        row[:size], row[-3 - size : -3] = self.observations[env_index], observation
        row[-3:] = reward, terminated, not episode.actions
        after[:2] = (ended := terminated or truncated), episode.number
        after[2:] = self._reset(env_index, episode.number + 1) if ended else observation

    def _begin(self, env_index: int) -> None:
        self._episodes[env_index] = _Episode(self._episodes[env_index].number + 1)
        self.observations[env_index] = self._reset(env_index, self._episodes[env_index].number)

    def _reset(self, env_index: int, number: int) -> np.ndarray:
        return self._simulators[env_index].reset(
            episode_seed("training", self.seed, env_index, number)
        )

    def _retrace(self, env_index: int) -> bool:
        observation = self._reset(env_index, self._episodes[env_index].number)
        for action in np.array(self._episodes[env_index].actions, self._actions.dtype):
            observation, _, terminated, truncated = self._simulators[env_index].step(action)
            if terminated or truncated:
                return False
        return np.array_equal(observation, self.observations[env_index])
