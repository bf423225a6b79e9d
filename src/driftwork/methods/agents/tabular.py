"""Q-learning on a table, and its soft form."""

from typing import Any

import torch
from torch import Tensor, nn

from driftwork.core.environment import Environment
from driftwork.core.options import NonNegative, Positive, Probability
from driftwork.methods.agents.base import Copies, Explorer
from driftwork.methods.agents.exploration import choose
from driftwork.methods.agents.vector_env import Transitions
from driftwork.nn.policy import Policy, QTable
from driftwork.numerics.bellman import soft_maximum, soft_policy


class QLearning(Explorer):
    """Q-learning on a table (Watkins and Dayan, 1992), with the soft maximum if α > 0.

    Q(x, u) ← Q(x, u) + ξ [r + γ α log Σ exp(Q(x′, ·) / α) − Q(x, u)].

    Args:
        temperature: α, in the units of the reward.
        epsilon: The share of uniform actions in a state falls as the root of its visits, to this.
        halving: ξ = halving / (halving + n), after n visits to the pair.
        envs, shared: The arguments of `Explorer`.
    """

    visits: Tensor

    def __init__(
        self,
        env: Environment,
        *,
        temperature: NonNegative = 0.0,
        epsilon: Probability = 0.1,
        halving: Positive = 20.0,
        envs: Copies = 16,
        **shared: Any,
    ) -> None:
        super().__init__(env, envs=envs, **shared)
        self.temperature, self.epsilon, self.halving = temperature, epsilon, halving
        table = QTable(env.spaces)
        self.keep(Policy(env.spaces, nn.Identity(), table))
        self.register_buffer("visits", torch.zeros_like(table.values, dtype=torch.long))

    @property
    def table(self) -> QTable:
        assert isinstance(self.policy.network, QTable)
        return self.policy.network

    def values(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.table.at(observations, actions)

    def explore(self, observations: Tensor, generator: torch.Generator) -> Tensor:
        state = self.table.index(observations)
        q, visits = self.table.values[state], self.visits[state].sum(-1, keepdim=True)
        epsilon = (1 + visits.to(q) / self.halving).rsqrt().clamp(min=self.epsilon)
        return choose(soft_policy(q, self.temperature), generator, epsilon)

    def learn(self, rows: Tensor, generator: torch.Generator) -> None:
        step, table = Transitions.of(rows, self.spaces), self.table
        value = soft_maximum(table.values[table.index(step.successor)], self.temperature)
        target = step.reward + self.discount * (1 - step.terminated) * value
        pair = (table.index(step.observation), step.action[:, 0].long())
        error, before = target - table.values[pair], self.visits[pair]
        self.visits.index_put_(pair, torch.ones_like(before), accumulate=True)
        # Copies that took the same step share one update, which is as large as theirs in turn.
        repeats = self.visits[pair] - before
        rate = self.halving / (self.halving + before + repeats - 1)
        change = error * (1 - (1 - rate) ** repeats) / repeats
        table.values.index_put_(pair, change, accumulate=True)
        self.latest = {"td_error": error.abs().mean()}
