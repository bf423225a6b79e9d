"""Soft actor-critic, for continuous and for discrete actions."""

import math
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import functional

from driftwork.core.environment import Environment
from driftwork.core.errors import InputError
from driftwork.core.options import Count, Positive
from driftwork.core.random import normal
from driftwork.methods.agents.exploration import choose
from driftwork.methods.agents.off_policy import OffPolicy
from driftwork.methods.agents.replay import NStepBatch
from driftwork.nn.ensemble import NetworkEnsemble

_LOG_STD = (-10.0, 1.0)


class SAC(OffPolicy):
    """Soft actor-critic (Haarnoja et al., 2018).

    Two critics learn Q = r + γ V(x′), where V = E[Q] + α H, and the actor maximises V.

    Args:
        twins: How the critics are combined: "min" is clipped double Q; "auto" uses it only for
            continuous actions, once an episode has terminated.
        actor_every: The critics' updates for each of the actor.
        temperature_start, temperature_lr: Of a tuned α, as a share of the return's scale.
        shared: The arguments of `OffPolicy`, among them `module` and `kwargs`.
    """

    def __init__(
        self,
        env: Environment,
        *,
        twins: Literal["auto", "min", "mean"] = "auto",
        actor_every: Count = 2,
        temperature_start: Positive | None = None,
        temperature_lr: Positive = 0.02,
        **shared: Any,
    ) -> None:
        super().__init__(env, **shared)
        if temperature_start and shared.get("temperature") is not None:
            raise InputError("model.temperature is fixed, so leave out model.temperature_start.")
        self.twins, self.actor_every = twins, actor_every
        choices, size = self.spaces.choices, self.spaces.action_size
        # Discrete actions start at a high α, since a saturated softmax has no gradient.
        self.alpha.tuned = temperature_start or (0.5 if choices else 0.01)
        self.alpha.rate = temperature_lr
        critics = self.network(2, 0 if choices else size, choices or 1, self.layer_norm)
        self.actor = self.network(1, 0, choices or 2 * size, layer_norm=False)
        self.build(critics, self.actor)

    @property
    def variant(self) -> tuple[bool, bool]:
        return not self.updated % self.actor_every, self.replay.has_ends

    def update(
        self, batch: NStepBatch, alpha: Tensor | float, generator: torch.Generator
    ) -> dict[str, Tensor]:
        with torch.no_grad():
            future, entropy = self._q_and_entropy(self.targets, batch.successor, generator)
            bonus = alpha * (entropy - self.baseline)
        curves = {"critic_loss": self.update_critics(batch, future + bonus, bonus.mean())}
        if self.updated % self.actor_every:
            return curves
        q, entropy = self._q_and_entropy(self.critics, batch.observation, generator)
        q, entropy = q.mean(), entropy.mean()
        self.descend(-(q + alpha * entropy), self.optimisers[1])
        return curves | {"q": q.detach(), "entropy": entropy.detach()}

    def behave(self, features: Tensor, generator: torch.Generator) -> Tensor:
        outputs = self.actor(features).squeeze(0)
        if self.spaces.choices:
            return choose(outputs.softmax(-1), generator)
        return squashed_gaussian(outputs, generator)[0]

    def _q_and_entropy(
        self, critics: NetworkEnsemble, features: Tensor, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        """E[Q] under the policy, and its entropy: exact for choices, and otherwise by one draw."""
        outputs = self.actor(features).squeeze(0)
        if self.spaces.choices:
            with torch.no_grad():
                q = self._combined(critics(features))
            log_p = outputs.log_softmax(-1)
            p = log_p.exp()
            return (p * q).sum(-1), -(p * log_p).sum(-1)
        actions, entropy = squashed_gaussian(outputs, generator)
        return self._combined(self.q(critics, features, actions)), entropy

    def _combined(self, q: Tensor) -> Tensor:
        """Clipped double Q counters overestimation, but biases every value downwards.

        So it is kept for continuous actions in tasks that can terminate, as in SimbaV2 (Lee et
        al., 2025): there, one overestimated action ends the episode.
        """
        clipped = self.replay.has_ends and not self.spaces.choices
        return q.amin(0) if self.twins == "min" or (self.twins == "auto" and clipped) else q.mean(0)


def squashed_gaussian(outputs: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """A draw of tanh(N(μ, σ²)), from rows of μ and log σ, and an unbiased estimate of its entropy.

    The Gaussian's entropy is exact, and log tanh′(u) = log 4 + 2u − 2 softplus(2u).
    """
    mean, log_std = outputs.chunk(2, -1)
    log_std = log_std.clamp(*_LOG_STD)
    u = torch.addcmul(mean, log_std.exp(), normal(mean.shape, mean, generator))
    varying = log_std.add(u - functional.softplus(2 * u), alpha=2).sum(-1)
    return u.tanh(), varying + mean.shape[1] * math.log(4 * math.sqrt(2 * math.pi * math.e))
