"""An environment as a run sees it."""

import dataclasses
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import torch

from driftwork.core.environment import Environment, Spaces, episode_seed
from driftwork.core.errors import InputError
from driftwork.core.method import Controller
from driftwork.core.random import stream
from driftwork.core.results import Draws
from driftwork.core.state import from_plain
from driftwork.problems.environments.spaces import rows_of
from driftwork.tasks.agents.evaluation import evaluate, policy_of, random_actions
from driftwork.tasks.agents.export import export_policy
from driftwork.tasks.task import Findings, Setup, Task

if TYPE_CHECKING:
    from driftwork.problems.environments.base import GymEnvironment

_EPISODES, _STEPS, _TRIES = 8, 8, 10
_NO_DRAWS = (
    "This run is an agent's, which has nothing to sample. `driftwork export` writes its policy, "
    "and driftwork.load(run).act(observations) gives its actions."
)


class AgentTask(Task[Controller]):
    """Unless it is `whole`, it knows only the stored spaces, and runs no environment."""

    caveat = "No check can prove that there is no better policy."

    @staticmethod
    def settings_for(given: Any) -> dict[str, Any]:
        if isinstance(given, str):
            return {"env": "gym", "env.id": given}
        if not callable(given):
            raise InputError(
                "env= takes a function that makes an environment, such as its class, because "
                "training and evaluation need several copies."
            )
        return {"env": "python", "env.factory": given}

    def __init__(self, setup: Setup) -> None:
        self.whole = setup.whole
        if setup.stored is not None and not {"spaces", "trace"} <= set(setup.stored):
            raise InputError("The run's fingerprint.json is damaged.")
        if self.whole:
            self.env: GymEnvironment = setup.problem()
            self.given = self.env.environment()
            self._trace = self.probes()
            self._seeded = _close(self._trace, self.probes())
        else:
            assert setup.stored
            spaces = from_plain(Spaces, setup.stored["spaces"], setup.device)
            self.given = Environment(spaces, _absent, _absent)
        self.spaces, self.names = self.given.spaces, self.given.spaces.names
        self.facts = {
            **({"environment": self.env.name.removeprefix("env.id=")} if self.whole else {}),
            "observation_dim": self.spaces.size,
            "action_dim": self.spaces.action_size,
        }

    @property
    def formats(self) -> tuple[str, ...]:
        raise InputError(_NO_DRAWS)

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
        later = (self.probes() if again else self._trace for again in range(_TRIES))
        return any(_close(fingerprint["trace"], trace) for trace in later)

    def draw(self, *_: Any, **__: Any) -> Draws:
        raise InputError(_NO_DRAWS)

    def evaluate(self, method: Controller, n: int, seed: int) -> Findings:
        return evaluate(method, self.env, n, seed)

    def act(self, method: Controller, observations: Any, checkpoint: str | None) -> Any:
        rows = torch.from_numpy(rows_of(self.spaces, observations))
        actions = policy_of(method, checkpoint).act(rows.reshape(-1, self.spaces.size))
        actions = actions.reshape((*rows.shape[:-1], *self.spaces.action_shape))
        if torch.is_tensor(observations):
            return actions.to(observations.device)
        return actions.numpy()[()]

    def export(self, method: Controller, path: Path, checkpoint: str | None) -> str:
        return export_policy(policy_of(method, checkpoint), path)

    def probes(self) -> list[float]:
        simulator, spaces, trace = self.env.sample, self.env.spaces, []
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
