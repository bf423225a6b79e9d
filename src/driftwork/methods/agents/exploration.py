"""Random actions: drawn afresh, or held for a while."""

import math
from typing import Any

import torch
from torch import Tensor

from driftwork.core.environment import Spaces
from driftwork.core.random import normal, uniform

_LONGEST, _ONE_EPISODE_IN, _FADE = 64, 4, 10_000


def choose(p: Tensor, generator: torch.Generator, epsilon: Tensor | float = 0.0) -> Tensor:
    """A draw `(n, 1)` from each row of `p`, or with probability `epsilon` a uniform one."""
    mixed = p * (1 - epsilon) + epsilon / p.shape[1]
    level = uniform((len(mixed), 1), mixed, generator)
    return (mixed.cumsum(-1)[:, :-1] <= level).sum(-1, True).to(mixed)


def uniform_actions(spaces: Spaces, like: Tensor, generator: torch.Generator) -> Tensor:
    """A row of action for each row of `like`."""
    share = uniform((len(like), spaces.action_size), like, generator)
    return (share * spaces.choices).floor() if spaces.choices else 2 * share - 1


class Holds:
    """εz-greedy exploration (Dabney et al., 2021): a large action, repeated for up to 64 steps.

    Independent noise averages out, and never builds up the momentum that a distant reward needs.
    One episode in four has it: a walker that is knocked over in all learns to move on its back.

    Attributes:
        active: Whether each copy's latest action was a held one.
    """

    def __init__(self, spaces: Spaces, envs: int, share: float) -> None:
        self.spaces, self.share = spaces, share
        self.active, self._left = [False] * envs, [0] * envs
        self._held = [[0.0] * spaces.action_size] * envs

    def apply(
        self, actions: Tensor, episodes: list[int], steps: int, generator: torch.Generator
    ) -> Tensor:
        """Replace some of `actions`. `episodes` numbers each copy's current episode."""
        share = self.share * min(1, _FADE / steps)
        # The lengths are log-uniform, and start often enough to fill that share.
        start_rate = share / (1 - share) * math.log(_LONGEST) / (_LONGEST - 1)
        draws = uniform((len(actions), 2), actions, generator).tolist()
        for i, (start, length) in enumerate(draws):
            if (i + episodes[i]) % _ONE_EPISODE_IN:
                self._left[i] = 0
            elif not self._left[i] and start < start_rate:
                self._left[i] = math.ceil(_LONGEST**length)
                self._held[i] = self._saturated(actions[:1], generator)[0].tolist()
            self.active[i] = self._left[i] > 0
            self._left[i] -= self.active[i]
        if not any(self.active):
            return actions
        active = actions.new_tensor(self.active, dtype=torch.bool).unsqueeze(1)
        return torch.where(active, actions.new_tensor(self._held), actions)

    def state_dict(self) -> list[Any]:
        return [[*self.active], [*self._left], [*self._held]]

    def load_state_dict(self, state: list[Any]) -> None:
        self.active, self._left, self._held = map(list, state)

    def _saturated(self, like: Tensor, generator: torch.Generator) -> Tensor:
        if self.spaces.choices:
            return uniform_actions(self.spaces, like, generator)
        return (2 * normal(like.shape, like, generator)).tanh()
