"""An environment as a run sees it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import torch

from driftwork.core.environment import Environment, Spaces, episode_seed
from driftwork.core.errors import InputError
from driftwork.core.method import Controller, Method
from driftwork.core.random import stream
from driftwork.core.results import Draws
from driftwork.core.state import from_plain
from driftwork.problems.environments.spaces import rows_of
from driftwork.tasks.agents.evaluation import evaluate, policy_of, random_actions
from driftwork.tasks.task import Findings, Setup

if TYPE_CHECKING:
    from driftwork.problems.environments.base import GymEnvironment

_EPISODES, _STEPS, _TRIES = 8, 8, 10
_NO_DRAWS = (
    "This run is an agent's, which has nothing to sample. `driftwork export` writes its policy, "
    "and driftwork.load(run).act(observations) gives its actions."
)


class AgentTask:
    """Unless it is `whole`, it knows only the stored spaces, and runs no environment."""

    caveat = "No check can prove that there is no better policy."

    def __init__(self, setup: Setup) -> None:
        self.whole = setup.whole
        if setup.stored is not None and not {"spaces", "trace"} <= set(setup.stored):
            raise InputError("The run's fingerprint.json is damaged.")
        if self.whole:
            self.task: GymEnvironment = setup.problem()
            self.given = self.task.environment()
            self._trace = self._probe()
            self._seeded = _close(self._trace, self._probe())
        else:
            assert setup.stored
            self.given = Environment(
                from_plain(Spaces, setup.stored["spaces"], setup.device), _absent, _absent
            )
        self.spaces = self.given.spaces
        self.facts: dict[str, Any] = {
            **({"environment": self.task.name.removeprefix("env.id=")} if self.whole else {}),
            "observation_dim": self.spaces.size,
            "action_dim": self.spaces.action_size,
        }

    @property
    def names(self) -> list[str]:
        return self.spaces.names

    @property
    def formats(self) -> tuple[str, ...]:
        raise InputError(_NO_DRAWS)

    def counters(self) -> dict[str, int]:
        return {}

    def notes(self, totals: Mapping[str, float]) -> list[str]:
        unseeded = (
            "The environment does not follow reset(seed=...), so this run cannot be repeated "
            "exactly, and resuming it starts new episodes."
        )
        return [] if self._seeded else [unseeded]

    def fingerprint(self) -> dict[str, Any]:
        """The spaces, and a few seeded steps, which show a change in the dynamics or the reward."""
        trace = self._trace if self._seeded else None
        return {"spaces": dataclasses.asdict(self.spaces), "trace": trace}

    def matches(self, fingerprint: Mapping[str, Any]) -> bool:
        if fingerprint["spaces"] != dataclasses.asdict(self.spaces):
            return False
        if not self.whole or fingerprint["trace"] is None:
            return True
        # An environment with a rare, unseeded event may have passed for a seeded one.
        later = (self._probe() if again else self._trace for again in range(_TRIES))
        return any(_close(fingerprint["trace"], trace) for trace in later)

    def draw(self, *_: Any, **__: Any) -> Draws:
        raise InputError(_NO_DRAWS)

    def write(self, path: Path, draws: Draws) -> None:
        raise InputError(_NO_DRAWS)

    def evaluate(self, method: Method, n: int, seed: int) -> Findings:
        assert isinstance(method, Controller)
        return evaluate(method, self.task, n, seed)

    def act(self, method: Method, observations: Any, checkpoint: str) -> Any:
        rows = torch.from_numpy(rows_of(self.spaces, observations))
        actions = policy_of(method, checkpoint).act(rows.reshape(-1, self.spaces.size))
        actions = actions.reshape((*rows.shape[:-1], *self.spaces.action_shape))
        return (
            actions.to(observations.device)
            if torch.is_tensor(observations)
            else actions.numpy()[()]
        )

    def _probe(self) -> list[float]:
        simulator, spaces, trace = self.task.sample, self.task.spaces, []
        weights, act = np.linspace(1, 2, spaces.size), random_actions(spaces, stream(0, "probe"))
        for episode in range(_EPISODES):
            trace.append(simulator.reset(episode_seed("training", 0, episode)) @ weights)
            for action in act(torch.zeros(_STEPS, dtype=torch.float64)).numpy():
                observation, reward, terminated, truncated = simulator.step(action)
                trace += [observation @ weights, reward]
                if terminated or truncated:
                    break
        return [*map(float, trace)]


def _close(a: list[float], b: list[float]) -> bool:
    return len(a) == len(b) and np.allclose(a, b, rtol=1e-4, atol=1e-6 * np.abs(a).max())


def _absent() -> NoReturn:
    raise InputError("This run was opened without its environment.")
