"""One copy of a user's environment, with everything that it returns checked."""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import Tensor

from driftwork.core.environment import ObservationPart, Spaces
from driftwork.core.errors import EnvironmentFault, InputError
from driftwork.problems.environments.spaces import LARGEST, rows_of
from driftwork.problems.user_code import describe


class CheckedSimulator:
    """It cuts episodes at `time_limit` steps, and closes the environment when it is dropped."""

    def __init__(self, env: Any, spaces: Spaces, time_limit: int) -> None:
        self.env, self.spaces, self.time_limit = env, spaces, time_limit
        self._steps = self._seed = 0
        weakref.finalize(self, getattr(env, "close", int))

    def reset(self, seed: int) -> np.ndarray:
        self._steps, self._seed = 0, seed
        return self._guarded(self._reset, seed)

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool]:
        self._steps += 1
        # A copy, because an environment may keep or change what it is given.
        return self._guarded(self._step, int(action) if self.spaces.choices else np.array(action))

    def _reset(self, seed: int) -> np.ndarray:
        result = self.env.reset(seed=seed)
        if not (isinstance(result, tuple) and len(result) == 2):
            raise InputError("reset must return (observation, info), as in Gymnasium.")
        return self._row(result[0])

    def _step(self, action: Any) -> tuple[np.ndarray, float, bool, bool]:
        result = self.env.step(action)
        if not (isinstance(result, tuple | list) and len(result) == 5):
            raise InputError(
                "step must return (observation, reward, terminated, truncated, info), as in "
                "Gymnasium."
            )
        observation, reward, terminated, truncated, _ = result
        row = self._row(observation)
        if not isinstance(reward, float):
            reward = np.ravel(reward.numpy(force=True) if isinstance(reward, Tensor) else reward)
            if reward.size != 1 or reward.dtype.kind not in "biuf":
                raise InputError(f"The reward must be one number, but is {result[1]!r}.")
            reward = reward[0]
        if not abs(reward := float(reward)) < LARGEST:
            raise InputError(f"The reward is {'NaN' if np.isnan(reward) else reward}.")
        return row, reward, bool(terminated), bool(truncated) or self._steps >= self.time_limit

    def _row(self, observation: Any) -> np.ndarray:
        if _is_plainly_sound(self.spaces.fields[0], observation):
            return np.array(observation, float).ravel()
        row = rows_of(self.spaces, observation)
        if row.ndim > 1:
            raise InputError(f"The observation has the axes {row.shape[:-1]} that its space lacks.")
        return row

    def _guarded(self, call: Callable[[Any], Any], argument: Any) -> Any:
        try:
            return call(argument)
        except Exception as error:
            cause = error if isinstance(error, InputError) else describe(error)
            when = f"step {self._steps} after " * bool(self._steps)
            raise EnvironmentFault(
                f"The environment failed at {when}reset(seed={self._seed}). {cause}"
            ) from error


def _is_plainly_sound(field: ObservationPart, observation: Any) -> bool:
    """For a lone Box or Discrete: the general check can take longer than a simulator's step."""
    if field.path:
        return False
    if field.counts:
        whole = isinstance(observation, int | np.integer) and not field.shape
        return whole and 0 <= int(observation) - field.starts[0] < field.counts[0]
    floats = type(observation) is np.ndarray and observation.dtype.kind == "f"
    return (
        floats and [*observation.shape] == field.shape and float(abs(observation).max()) < LARGEST
    )
