"""Random actions: drawn afresh, or held for a while."""

import math
from typing import Any

import torch
from torch import Tensor

from driftwork.core.environment import Spaces
from driftwork.core.random import normal, uniform

_LONGEST, _ONE_EPISODE_IN, _FADE = 64, 4, 10_000


def choose(chances: Tensor, generator: torch.Generator, evenly: Tensor | float = 0.0) -> Tensor:
    """A column of choices by these probabilities, except for the share that is made `evenly`."""
    below = (chances * (1 - evenly) + evenly / chances.shape[1]).cumsum(-1)[:, :-1]
    return (below <= uniform((len(chances), 1), chances, generator)).sum(-1, True).to(chances)


def uniform_actions(spaces: Spaces, like: Tensor, generator: torch.Generator) -> Tensor:
    """A row of action for each row of `like`."""
    share = uniform((len(like), spaces.action_size), like, generator)
    return (share * spaces.choices).floor() if spaces.choices else 2 * share - 1


class Holds:
    """Exploration that is correlated in time: a bold action, held for up to 64 steps.

    Independent noise averages out, and never builds up the momentum that a distant reward needs.
    This is εz-greedy (Dabney et al., 2021), in one episode of four. The others stay clean, since
    a walker that is knocked over in every episode learns to move on its back.

    Attributes:
        active: Whether each copy's latest action was a held one.
    """

    def __init__(self, spaces: Spaces, vector_env: int, share: float) -> None:
        self.spaces, self.share = spaces, share
        self.active, self._left = [False] * vector_env, [0] * vector_env
        self._held = [[0.0] * spaces.action_size] * vector_env

    def apply(
        self, actions: Tensor, episodes: list[int], steps: int, generator: torch.Generator
    ) -> Tensor:
        """Replace some of `actions`. `episodes` numbers each copy's current episode."""
        share = self.share * min(1, _FADE / steps)
        # The lengths are even in their logarithm, and start often enough to fill that share.
        chance = share / (1 - share) * math.log(_LONGEST) / (_LONGEST - 1)
        draws = uniform((len(actions), 2), actions, generator).tolist()
        for env_index, (start, length) in enumerate(draws):
            if (env_index + episodes[env_index]) % _ONE_EPISODE_IN:
                self._left[env_index] = 0
            elif not self._left[env_index] and start < chance:
                self._left[env_index] = math.ceil(_LONGEST**length)
                self._held[env_index] = self._bold(actions[:1], generator)[0].tolist()
            self.active[env_index] = self._left[env_index] > 0
            self._left[env_index] -= self.active[env_index]
        if not any(self.active):
            return actions
        active = actions.new_tensor(self.active, dtype=torch.bool).unsqueeze(1)
        return torch.where(active, actions.new_tensor(self._held), actions)

    def state_dict(self) -> list[Any]:
        return [[*self.active], [*self._left], [*self._held]]

    def load_state_dict(self, state: list[Any]) -> None:
        self.active, self._left, self._held = map(list, state)

    def _bold(self, like: Tensor, generator: torch.Generator) -> Tensor:
        if self.spaces.choices:
            return uniform_actions(self.spaces, like, generator)
        return (2 * normal(like.shape, like, generator)).tanh()
