"""What the agents with networks share: replay, normalisation, critics, and when to update."""

import copy
import functools
import math
from abc import abstractmethod
from collections.abc import Hashable
from typing import Any, cast

import torch
from torch import Tensor, nn

from driftwork.core.environment import Environment
from driftwork.core.errors import RunError
from driftwork.core.options import (
    Count,
    Function,
    Keywords,
    Natural,
    NonNegative,
    Positive,
    Rate,
    Share,
)
from driftwork.core.state import Stored
from driftwork.devices.memory import require_memory
from driftwork.devices.portable import Portable
from driftwork.methods.agents.base import Explorer
from driftwork.methods.agents.exploration import Holds, uniform_actions
from driftwork.methods.agents.replay import NStepBatch, Replay
from driftwork.methods.agents.scales import ReturnScale, Temperature, entropy_goal
from driftwork.methods.agents.vector_env import Transitions
from driftwork.nn.ensemble import MLPEnsemble, NetworkEnsemble
from driftwork.nn.own import own_network
from driftwork.nn.policy import Normaliser, Policy

_REFRESH = 100
_BLOWN_UP = 1e12


class OffPolicy(Explorer):
    """An agent with a replay buffer, critics and their target networks. A subclass calls `build`.

    It maximises E Σ γᵗ (r + α (H − b)). Critics hold Q / `unit`, the scale of the return.

    Args:
        temperature, entropy: α, in units of reward; None tunes it until H reaches `entropy`.
        centre_entropy: With a tuned α, b is that entropy. Otherwise b is 0.
        n_step: The steps in a return. None: 3, then 2, and 1 after 8,000 updates.
        holds: The share of εz-greedy steps, in the episodes that have any.
        warmup, updates: The uniform steps at the start, and then the updates for each step.
        batch_size, buffer: The transitions in an update, and in the replay buffer.
        width, depth, layer_norm: Of the default networks; only critics have layer norm.
        module, kwargs: Your networks, made as `module(inputs, outputs, **kwargs)`, from
            `(n, inputs)` to `(n, outputs)`. A ready `nn.Module` is the policy's network alone.
        normalise, average: Normalise observations and returns; average the policy's weights.
        lr, lr_decay: Adam's rate is lr / √(1 + updates so far / lr_decay).
        target_rate: Of the target networks' Polyak average.
        shared: The arguments of `Explorer`.
    """

    updated: Stored[int]
    unit: Stored[float]
    _refreshed: Stored[int]
    alpha: Stored[Temperature]
    scale: Stored[ReturnScale]
    holds: Stored[Holds]
    replay: Stored[Replay]
    capturable = True

    def __init__(
        self,
        env: Environment,
        *,
        temperature: NonNegative | None = None,
        entropy: float | None = None,
        centre_entropy: bool = True,
        n_step: Count | None = None,
        holds: Share = 0.7,
        warmup: Natural | None = None,
        updates: Positive = 0.5,
        batch_size: Count = 128,
        buffer: Count | None = None,
        width: Count = 128,
        depth: Count = 2,
        layer_norm: bool = True,
        module: Function = None,
        kwargs: Keywords = None,
        normalise: bool = True,
        average: bool = True,
        lr: Positive = 0.002,
        lr_decay: Count | None = 2000,
        target_rate: Rate = 0.02,
        **shared: Any,
    ) -> None:
        super().__init__(env, **shared)
        spaces = self.spaces
        self.n_step, self.updates, self.batch_size = n_step, updates, batch_size
        self.normalise, self.layer_norm, self.average = normalise, layer_norm, average
        self.lr, self.lr_decay, self.target_rate = lr, lr_decay, target_rate
        self.width, self.depth, self._own = width, depth, (module, kwargs)
        # Networks that learn from too few steps settle into the first behaviour that is rewarded.
        self.warmup = min(200 * (spaces.size + spaces.action_size), 10_000)
        self.warmup = self.warmup if warmup is None else warmup
        self.score_at += 0 if self.eval_every else self.warmup // self.score_at * self.score_at
        self.features = Normaliser(spaces, normalise)
        self.replay = Replay(spaces, buffer, self.round)
        self.holds = Holds(spaces, self.round, holds)
        self.scale = ReturnScale(self.discount, [0.0] * self.round)
        goal = entropy_goal(spaces, entropy)
        self.alpha = Temperature(temperature, goal, goal if spaces.choices else spaces.action_size)
        # A bonus whose mean is zero gives no reason to prolong an episode, or to end it.
        self.baseline = goal if centre_entropy and temperature is None else 0.0
        self.updated, self.unit, self._refreshed = 0, 1.0, 0
        wide = self.features.features + spaces.choices + 2 * spaces.action_size + depth * width
        size = 80 * wide * (width + batch_size) + 16 * wide * batch_size * updates * self.round
        require_memory(size + 64 * batch_size * (n_step or 1), "A model of these sizes")

    def network(self, copies: int, extra: int, outputs: int, layer_norm: bool) -> NetworkEnsemble:
        """From the features and `extra` inputs to `outputs`. By default those start near zero."""
        (module, kwargs), inputs = self._own, self.features.features + extra
        ready = isinstance(module.function if isinstance(module, Portable) else module, nn.Module)
        if (module or kwargs) and not (ready and copies > 1):
            given = module, kwargs, (inputs, outputs), (torch.zeros(2, inputs),), (2, outputs)
            # In eval mode, since dropout's noise would not be repeated on resuming.
            return NetworkEnsemble([own_network(*given).eval() for _ in range(copies)])
        network = MLPEnsemble(copies, [inputs, *[self.width] * self.depth, outputs], layer_norm)
        network.scale_output(0.1)
        return network

    def build(self, critics: NetworkEnsemble, actor: NetworkEnsemble | None = None) -> None:
        """The policy follows the actor or, if there is none, the critics."""
        self.critics, self.targets = critics, copy.deepcopy(critics).requires_grad_(False)
        self._trained = [critics, actor] if actor else [critics]
        self.keep(Policy(self.spaces, self.features, copy.deepcopy(self._trained[-1])))

    @abstractmethod
    def behave(self, features: Tensor, generator: torch.Generator) -> Tensor:
        """Rows of action from the stochastic policy."""

    @abstractmethod
    def update(
        self, batch: NStepBatch, alpha: Tensor | float, generator: torch.Generator
    ) -> dict[str, Tensor]:
        """One update, on features and on rewards over `unit`. It never waits for the device.

        Returns its curves. The temperature takes a step on their `entropy`, if they have one.
        """

    @property
    def variant(self) -> Hashable:
        """All that the branches of the next `update` depend on."""
        return None

    @functools.cached_property
    def optimisers(self) -> list[torch.optim.Optimizer]:
        """The critics' and then the actor's. Others may be assigned, and keep their own rates."""
        groups = ([p for p in each.tensors() if p.requires_grad] for each in self._trained)
        self.decaying = [torch.optim.Adam(each, self.lr, fused=True) for each in groups]
        return [*self.decaying]

    @property
    def temperature(self) -> float:
        return self.alpha.value(self.unit) * self.unit

    def q(self, critics: NetworkEnsemble, features: Tensor, actions: Tensor) -> Tensor:
        """Each critic's value of these rows of action: `(copies, n)`."""
        if self.spaces.choices:
            index = actions.long().expand(critics.copies, -1, -1)
            return critics(features).gather(-1, index).squeeze(-1)
        return critics(torch.cat([features, actions], -1)).squeeze(-1)

    def critic_loss(self, q: Tensor, target: Tensor) -> Tensor:
        """The squared error of each critic's `q (copies, n)` from the `target (n,)`."""
        return nn.functional.mse_loss(q, target.expand_as(q))

    def update_critics(self, batch: NStepBatch, value: Tensor, bonus: Tensor) -> Tensor:
        """Step towards r + γ `value`. Actions within an n-step return earn the mean `bonus`."""
        target = batch.reward + batch.between * bonus + batch.discount * value
        loss = self.critic_loss(self.q(self.critics, batch.observation, batch.action), target)
        self.descend(loss, self.optimisers[0])
        return loss.detach()

    def values(self, observations: Tensor, actions: Tensor) -> Tensor:
        return self.q(self.targets, self.features(observations), actions).mean(0) * self.unit

    def explore(self, observations: Tensor, generator: torch.Generator) -> Tensor:
        if not self.updated:
            return uniform_actions(self.spaces, observations, generator)
        actions = self.behave(self.features(observations), generator)
        if self.holds.share and self.steps > 3 * self.warmup:
            return self.holds.apply(actions, self.vector_env.episodes, self.steps, generator)
        return actions

    def learn(self, rows: Tensor, generator: torch.Generator) -> None:
        self.scale.observe(self.vector_env.rows[:, -3], self.vector_env.rows[:, -1])
        if any(self.holds.active):
            # A held action says nothing of the policy, so no return over several steps enters it.
            Transitions.of(rows, self.spaces).first[self.holds.active] = 1
        self.replay.add(rows)
        due = math.floor((self.steps - self.warmup) * self.updates) - self.updated
        if due <= 0:
            return
        # A first, large reward must not reach Adam in the old unit, which would stall it for long.
        outgrown = self.normalise and self.scale.value > 2 * self.unit
        if not self.updated or outgrown or self.steps >= self._refreshed + _REFRESH:
            self._refresh()
        # Longer returns propagate reward faster, but only one-step returns are unbiased.
        span = self.n_step or 1 + (self.updated < 2000) + (self.updated < 8000)
        drawn = self.replay.draw(due * self.batch_size, span, self.discount, generator)
        drawn = drawn._replace(
            observation=self.features(drawn.observation),
            successor=self.features(drawn.successor),
            reward=drawn.reward / self.unit,
        )
        # A zero temperature stays a Python constant, on which an update may branch.
        alpha, entropies = self.alpha.value(self.unit) or 0, []
        for batch in zip(*(each.split(self.batch_size) for each in drawn), strict=True):
            self.updated += 1
            capture: dict[str, Any] = {"variant": self.variant, "optimisers": self.optimisers}
            curves = self.launcher.run(self._step, generator, alpha, *batch, **capture)
            self.latest |= {k: v * self.unit if k == "q" else v for k, v in curves.items()}
            entropies += [curves["entropy"]] if "entropy" in curves else []
        for each in self.team.mean(torch.stack(entropies)).tolist() if entropies else []:
            self.alpha.tune(each)
        # The policy that is scored and exported averages about the last twentieth of the updates.
        share = min(20 * due / self.updated, 1) if self.average else 1
        cast(NetworkEnsemble, self.policy.network).move_towards(self._trained[-1], share)
        self.latest["temperature"] = self.temperature

    def descend(self, loss: Tensor, optimiser: torch.optim.Optimizer) -> None:
        """Step on the gradient for this optimiser's weights, and compute no other."""
        weights = [each for group in optimiser.param_groups for each in group["params"]]
        gradients = torch.autograd.grad(loss, weights, materialize_grads=True)
        for each, gradient in zip(weights, gradients, strict=True):
            each.grad = gradient.contiguous()
        optimiser.step()

    def require_sound(self) -> None:
        weights = (each.detach() for network in self._trained for each in network.tensors())
        largest = max(float(each.abs().max().nan_to_num(math.inf)) for each in weights)
        if not max(float(self.latest.get("critic_loss", 0)), largest**2) < _BLOWN_UP:
            raise RunError(f"Training diverged by step {self.steps}. Try a lower model.lr.")

    def warnings(self) -> list[str]:
        untrained = (
            f"The first {self.warmup:,} steps (model.warmup) only gather data, so nothing has been "
            "trained yet. Raise steps."
        )
        return [] if self.updated else [untrained]

    def _step(
        self, generator: torch.Generator, alpha: Tensor | float, *batch: Tensor
    ) -> dict[str, Tensor]:
        curves = self.update(NStepBatch(*batch), alpha, generator)
        self.targets.move_towards(self.critics, self.target_rate)
        return curves

    def _refresh(self) -> None:
        """Bring the slowly changing things up to date: step size, normaliser and unit."""
        self.require_sound()
        slowing = (1 + self.updated / self.lr_decay) ** 0.5 if self.lr_decay else 1
        for optimiser in self.optimisers:
            if optimiser in self.decaying:
                optimiser.param_groups[0]["lr"] = self.lr / slowing
        if self.normalise:
            self.features.observe(self.replay.latest(self.steps - self._refreshed).observation)
            before, self.unit = self.unit, self.scale.value
            # Q stays what it was, unless the unit shrinks so far that it can have meant nothing.
            for critics in [self.critics, self.targets] * bool(self.updated):
                critics.scale_output(min(before / self.unit, 2))
        self._refreshed = self.steps
