"""Exact planning, for a finite environment that publishes its rules."""

import torch
from torch import Tensor, nn

from driftwork.core.environment import Environment
from driftwork.core.errors import InputError
from driftwork.core.method import SILENT, Monitor, Solver
from driftwork.core.options import Count, Fraction, NonNegative
from driftwork.core.state import Stored
from driftwork.nn.policy import Policy, QTable
from driftwork.numerics.bellman import soft_value_iteration


class SoftValueIteration(Solver):
    """Iterates Q ← E[r + γ α log Σ exp(Q(x′, ·) / α)] to its fixed point (Ziebart, 2010).

    Args:
        temperature, discount: α, in the units of the reward, and γ.
        steps: The most sweeps over all states and actions.
    """

    sweeps: Stored[int]
    converged: Stored[bool]
    baseline = 0.0

    def __init__(
        self,
        env: Environment,
        *,
        temperature: NonNegative = 0.001,
        discount: Fraction = 0.99,
        steps: Count = 100_000,
    ) -> None:
        super().__init__()
        self.policy = Policy(env.spaces, nn.Identity(), QTable(env.spaces))
        if env.outcomes is None:
            raise InputError(
                "Value iteration needs the environment's rules, as P[state][action], a list of "
                "(probability, next state, reward, terminated), which its steps follow, and no "
                "wrapper that could change them. model=soft_q_learning needs none."
            )
        self.outcomes, self.temperature, self.discount = env.outcomes, temperature, discount
        self.most, self.sweeps, self.converged = steps, 0, False

    @property
    def steps_taken(self) -> int:
        return self.sweeps

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        table = self.policy.get_buffer("network.values")
        q, self.sweeps, self.converged = soft_value_iteration(
            self.outcomes(), table.shape, self.temperature, self.discount, 0.0, self.most, monitor
        )
        table.copy_(q)

    def values(self, observations: Tensor, actions: Tensor) -> Tensor:
        assert isinstance(self.policy.network, QTable)
        return self.policy.network.at(observations, actions)

    def warnings(self) -> list[str]:
        unfinished = f"The values were still changing after {self.sweeps:,} sweeps. Raise steps."
        return [] if self.converged else [unfinished]
