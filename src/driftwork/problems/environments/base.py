"""An environment as a problem: made, checked, and described to the evaluation."""

import functools
import weakref
from collections.abc import Callable
from typing import Any

import gymnasium
from torch import Tensor

from driftwork.core.environment import Environment, Outcomes
from driftwork.core.errors import InputError
from driftwork.numerics.bellman import soft_value_iteration
from driftwork.problems.environments.rules import published_rules
from driftwork.problems.environments.simulator import CheckedSimulator
from driftwork.problems.environments.spaces import read_spaces
from driftwork.problems.user_code import describe

SAFETY_LIMIT = 10_000


class GymEnvironment:
    """Wraps a function that makes a Gymnasium environment.

    Attributes:
        time_limit: Steps after which an episode is cut.
        imposed: Whether that limit is neither the environment's nor the user's.
        threshold: The return at which the environment's makers call it solved, if they say.
        sample: One copy, made at once, so that a fault is named before any work.
    """

    def __init__(self, make: Callable[[], Any], name: str, time_limit: int | None = None) -> None:
        self._make, self.name = make, name
        self._in_use: weakref.WeakValueDictionary[int, CheckedSimulator]
        self._in_use = weakref.WeakValueDictionary()
        env = self._env()
        self.spaces = read_spaces(env.observation_space, env.action_space)
        spec = getattr(env, "spec", None)
        known = time_limit or getattr(spec, "max_episode_steps", None)
        self.time_limit, self.imposed = known or SAFETY_LIMIT, not known
        self.threshold: float | None = getattr(spec, "reward_threshold", None)
        self.sample = self._checked(env)

    def environment(self) -> Environment:
        outcomes = self.outcomes
        return Environment(self.spaces, self.simulator, (lambda: outcomes) if outcomes else None)

    def simulator(self) -> CheckedSimulator:
        env = self._env()
        if read_spaces(env.observation_space, env.action_space) != self.spaces:
            raise InputError(f"{self.name} made environments with different spaces.")
        return self._checked(env)

    @functools.cached_property
    def outcomes(self) -> Outcomes | None:
        return published_rules(self.sample)

    def exact_q(
        self,
        observations: Tensor,
        actions: Tensor,
        temperature: float,
        discount: float,
        baseline: float,
    ) -> Tensor | None:
        """The soft-optimal Q at rows of observation and action, if it is known."""
        if (outcomes := self.outcomes) is None:
            return None
        shape = (self.spaces.counts[0], self.spaces.choices)
        q, _, converged = soft_value_iteration(outcomes, shape, temperature, discount, baseline)
        states = observations[:, 0].long() - self.spaces.starts[0]
        return q[states, actions[:, 0].long()] if converged else None

    def exact_actions(self, observations: Tensor, discount: float) -> Tensor | None:
        """The mean of the soft-optimal policy, in the environment's units, if it is known."""
        return None

    def _env(self) -> Any:
        try:
            env = self._make()
        except InputError:
            raise
        except Exception as error:
            raise InputError(f"Making {self.name} failed: {describe(error)}") from error
        if isinstance(env, gymnasium.vector.VectorEnv):
            raise InputError(f"{self.name} must make one environment. model.envs= sets how many.")
        for needed in ("observation_space", "action_space", "reset", "step"):
            if not hasattr(env, needed):
                raise InputError(
                    f"{self.name} must make a Gymnasium environment, but made a "
                    f"{type(env).__name__} with no {needed}."
                )
        layer = env
        while isinstance(layer, gymnasium.Wrapper):
            if isinstance(layer, _DRIFTING) and layer.update_running_mean:
                raise InputError(
                    f"Remove {type(layer).__name__} from {self.name}. Agents normalise by "
                    "themselves, and its running statistics would be missing from the reported "
                    "returns and from the exported policy."
                )
            layer = layer.env
        return env

    def _checked(self, env: Any) -> CheckedSimulator:
        inner = id(getattr(env, "unwrapped", env))
        if inner in self._in_use:
            raise InputError(
                f"{self.name} gave the same environment twice. It must make a new one each time, "
                "because training and evaluation run several at once."
            )
        self._in_use[inner] = simulator = CheckedSimulator(env, self.spaces, self.time_limit)
        return simulator


_DRIFTING = (gymnasium.wrappers.NormalizeObservation, gymnasium.wrappers.NormalizeReward)
