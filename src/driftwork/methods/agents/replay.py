"""A ring of transitions in one tensor, from which returns over several steps are drawn."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from driftwork.core.environment import Spaces
from driftwork.devices.memory import require_memory
from driftwork.methods.agents.vector_env import Transitions

_USUAL_ROWS, _USUAL_NUMBERS = 1_000_000, 250_000_000


class NStepBatch(NamedTuple):
    """The target of Q(observation, action) is reward + discount · V(successor).

    Attributes:
        between: The sum of γᵏ over the decisions that lie between the two.
    """

    observation: Tensor
    action: Tensor
    reward: Tensor
    discount: Tensor
    successor: Tensor
    between: Tensor


class Replay:
    """Rows arrive a round at a time, so the one that follows a row is `envs` further on.

    It is no buffer of a module, which several devices would overwrite with the first one's.
    """

    def __init__(self, spaces: Spaces, capacity: int | None, envs: int) -> None:
        self.spaces, self.envs = spaces, envs
        self.added, self.has_ends = 0, False
        self.rows = torch.empty(0, Transitions.width(spaces))
        capacity = capacity or min(_USUAL_ROWS, _USUAL_NUMBERS // self.rows.shape[1])
        self.capacity = max(capacity // envs, 1) * envs
        require_memory(8 * self.capacity * self.rows.shape[1], f"model.buffer={capacity}")

    def __len__(self) -> int:
        return min(self.added, self.capacity)

    def add(self, rows: Tensor) -> None:
        if len(self.rows) < self.capacity or self.rows.device != rows.device:
            kept, self.rows = self.rows[: len(self)], rows.new_empty(self.capacity, rows.shape[1])
            self.rows[: len(kept)] = kept
        start = self.added % self.capacity
        self.rows[start : start + self.envs] = rows
        self.added += self.envs
        self.has_ends = self.has_ends or bool(rows[:, -2].any())

    def latest(self, count: int) -> Transitions:
        index = torch.arange(self.added - min(count, len(self)), self.added) % self.capacity
        return Transitions.of(self.rows[index], self.spaces)

    def draw(self, size: int, span: int, discount: float, generator: torch.Generator) -> NStepBatch:
        """Each return runs over `span` steps, or to the end of its episode or of the ring."""
        device = self.rows.device
        start = torch.randint(
            self.added - len(self), self.added, (size,), generator=generator, device=device
        )
        steps = torch.arange(span, device=device)
        index = start.unsqueeze(1) + steps * self.envs
        stored = index < self.added
        # What lies past the newest row may never have been written.
        index = index.clamp_(max=self.added - 1) % self.capacity
        reward, _, first = self.rows[:, -3:][index].unbind(-1)
        within = ((stored & (first == 0)) | (steps == 0)).cumprod(1)
        weights, length = within * discount ** steps.to(reward.dtype), within.sum(1)
        opening, closing = (
            Transitions.of(self.rows.index_select(0, each), self.spaces)
            for each in (index[:, 0], (start + (length - 1) * self.envs) % self.capacity)
        )
        # An episode that was only cut short still has a future.
        future = discount ** length.to(reward.dtype) * (1 - closing.terminated)
        total, between = (weights * reward).sum(1), weights.sum(1) - 1
        return NStepBatch(
            opening.observation, opening.action, total, future, closing.successor, between
        )

    def state_dict(self) -> dict[str, Any]:
        # A slice would be saved with all the room behind it.
        rows = self.rows[: len(self)].clone()
        return {"added": self.added, "has_ends": self.has_ends, "rows": rows}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        self.added, self.has_ends, self.rows = state["added"], state["has_ends"], state["rows"]
