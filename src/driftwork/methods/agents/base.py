"""What every agent does: take steps, score its policy now and then, and keep the best one."""

import copy
import statistics
from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Any

import numpy as np
import torch
from annotated_types import Interval
from torch import Tensor

from driftwork.core.environment import Environment, Simulator, episode_seed
from driftwork.core.method import SILENT, Agent, Monitor
from driftwork.core.options import Count, Fraction
from driftwork.core.state import Stored
from driftwork.methods.agents.vector_env import VectorEnv
from driftwork.metrics.returns import SIMULATORS, play
from driftwork.nn.policy import Policy

Copies = Annotated[int, Interval(ge=1, le=1024)]
_LEAST_GAP = 500


class Explorer(Agent):
    """An agent that learns from its own steps. A subclass sets `temperature`, and calls `keep`.

    Args:
        discount: γ.
        envs: Copies of the environment, which are stepped in turn.
        eval_every, eval_episodes: The steps between validations, and the episodes in each.

    Attributes:
        score_at: The step of the next validation.
        scores: The step, and the mean and spread of the return, of each validation.
        latest: Metrics of the last update.
    """

    steps: Stored[int]
    best_step: Stored[int]
    score_at: Stored[int]
    scores: Stored[list[list[float]]]
    latest: Stored[dict[str, Tensor | float]]
    vector_env: Stored[VectorEnv]
    policy: Policy
    best: Policy
    baseline = 0.0

    def __init__(
        self,
        env: Environment,
        *,
        discount: Fraction = 0.99,
        envs: Copies = 4,
        eval_every: Count | None = None,
        eval_episodes: Annotated[int, Interval(ge=1, le=100_000)] = 10,
    ) -> None:
        super().__init__()
        self.environment, self.spaces, self.discount = env, env.spaces, discount
        self.eval_every, self.eval_episodes = eval_every, eval_episodes
        self.vector_env, self.round = VectorEnv(env, envs), envs
        self.steps, self.best_step = 0, 0
        self.scores, self.latest = [], {}
        self.score_at = eval_every or _LEAST_GAP
        self._validation_envs: list[Simulator] = []

    def keep(self, policy: Policy) -> None:
        self.policy = policy.requires_grad_(False)
        self.best = copy.deepcopy(policy)

    @abstractmethod
    def explore(self, observations: Tensor, generator: torch.Generator) -> Tensor:
        """The rows of action to try next."""

    @abstractmethod
    def learn(self, rows: Tensor, generator: torch.Generator) -> None:
        """Take in a round of transitions, the same on every rank. The noise is this rank's own."""

    @abstractmethod
    def values(self, observations: Tensor, actions: Tensor) -> Tensor:
        """The soft Q at rows of observation and of action, in the units of the reward."""

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        self.vector_env.start(generator.initial_seed())
        self._plan(self.policy.like, generator)

    def start_from(self, state: dict[str, Any], same_problem: bool, *arguments: Any) -> None:
        """Keep the networks and the scales in which they were fitted, but no experience."""
        kept = ("unit", "alpha", "scale") if same_problem else ("alpha",)
        scales = {name: each for name, each in state["_extra_state"].items() if name in kept}
        self.load_state_dict(state | {"_extra_state": scales})
        self.prepare(*arguments)

    def advance(self, most: int, generator: torch.Generator) -> bool:
        # The count is 0 if the environment failed in a scoring, which is then still due.
        count = min(most, self.round - self.steps % self.round, self.score_at - self.steps)
        first = self.steps % self.round
        self.vector_env.step(range(first, first + count), self.team)
        self.steps += count
        if count and self.steps % self.round == 0:
            like = self.policy.like
            self.learn(like.new_tensor(self.vector_env.rows), self.team.own(generator))
            self._plan(like, generator)
        if due := self.steps >= self.score_at:
            self._score()
        return due

    def curves(self) -> dict[str, float]:
        curves = {name: float(value) for name, value in self.latest.items()}
        if self.vector_env.recent:
            curves = {"training_return": statistics.fmean(self.vector_env.recent), **curves}
        if self.scores and self.scores[-1][0] == self.steps:
            curves = {"return": self.scores[-1][1], **curves}
        return curves

    def warnings(self) -> list[str]:
        return []

    @torch.no_grad()
    def _plan(self, like: Tensor, generator: torch.Generator) -> None:
        self.vector_env.plan(self.explore(like.new_tensor(self.vector_env.observations), generator))

    def _score(self) -> None:
        """Play the same few episodes as before, on copies that training never touches."""
        seed = self.vector_env.seed
        seeds = [episode_seed("validation", seed, i) for i in range(self.eval_episodes)]
        own, found = slice(self.team.rank, None, self.team.size), np.zeros((2, len(seeds)))
        count = min(len(seeds[own]), SIMULATORS)
        if not self._validation_envs:
            self._validation_envs = [self.environment.simulator() for _ in range(count)]
        episodes = play(self._validation_envs, self.policy.act, seeds[own])
        found[:, own] = episodes.returns, episodes.lengths
        returns, lengths = self.team.total(torch.from_numpy(found)).numpy()
        episodes = replace(episodes, returns=returns, lengths=lengths)
        if all(episodes.mean >= mean for _, mean, _ in self.scores):
            self.best.load_state_dict(self.policy.state_dict())
            self.best_step = self.steps
        self.scores.append([self.steps, episodes.mean, episodes.std])
        # Training takes as many steps as this scoring took, or more as a run grows long.
        gap = max(_LEAST_GAP, int(episodes.lengths.sum()), self.steps // 20)
        self.score_at += self.eval_every or -(-gap // _LEAST_GAP) * _LEAST_GAP
