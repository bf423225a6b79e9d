"""Soft Q-learning with a network, for discrete actions."""

from typing import Any

import torch
from torch import Tensor

from driftwork.core.environment import Environment
from driftwork.core.errors import InputError
from driftwork.core.options import Probability
from driftwork.methods.agents.exploration import choose
from driftwork.methods.agents.off_policy import OffPolicy
from driftwork.methods.agents.replay import NStepBatch
from driftwork.numerics.bellman import soft_maximum, soft_policy

_HALVING = 500


class SoftQ(OffPolicy):
    """Soft Q-learning (Haarnoja et al., 2017). At α = 0 it is DQN (Mnih et al., 2015).

    The critic learns Q = r + γ α log Σ exp(Q(x′, ·) / α), and the policy is ∝ exp(Q / α).

    Args:
        epsilon: The share of uniform actions falls from 1 to this.
        shared: The arguments of `OffPolicy`, among them `module` and `kwargs`.
    """

    def __init__(self, env: Environment, *, epsilon: Probability = 0.05, **shared: Any) -> None:
        if not env.spaces.choices:
            raise InputError("model=soft_q needs discrete actions. Use sac for continuous ones.")
        super().__init__(env, **shared)
        self.epsilon = epsilon
        self.build(self.network(1, 0, self.spaces.choices, self.layer_norm))

    def update(
        self, batch: NStepBatch, alpha: Tensor | float, generator: torch.Generator
    ) -> dict[str, Tensor]:
        with torch.no_grad():
            future = self.targets(batch.successor).squeeze(0)
            entropy = torch.special.entr(soft_policy(future, alpha)).sum(-1).mean()
            value = soft_maximum(future, alpha) - alpha * self.baseline
        loss = self.update_critics(batch, value, alpha * (entropy - self.baseline))
        return {"critic_loss": loss, "q": value.mean(), "entropy": entropy}

    def behave(self, features: Tensor, generator: torch.Generator) -> Tensor:
        p = soft_policy(self.critics(features).squeeze(0), self.alpha.value(self.unit))
        return choose(p, generator, max(_HALVING / (_HALVING + self.updated), self.epsilon))
