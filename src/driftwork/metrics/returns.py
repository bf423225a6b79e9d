"""Playing whole episodes, to score a policy."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from driftwork.core.environment import Simulator

# Copies that play side by side: enough to share the cost of calling a policy.
SIMULATORS = 10
_KEPT = 2000


@dataclass(frozen=True)
class Episodes:
    """The undiscounted return and the length of each, and the first observations that were met."""

    returns: np.ndarray
    lengths: np.ndarray
    observations: Tensor

    @property
    def mean(self) -> float:
        return float(self.returns.mean())

    @property
    def std(self) -> float:
        return float(self.returns.std(ddof=min(len(self.returns) - 1, 1)))

    @property
    def stderr(self) -> float:
        return self.std / len(self.returns) ** 0.5


def play(
    simulators: Sequence[Simulator], act: Callable[[Tensor], Tensor], seeds: Sequence[int]
) -> Episodes:
    """One episode for each seed. All are played to their ends, so short ones are not favoured."""
    returns, lengths = np.zeros(len(seeds)), np.zeros(len(seeds), int)
    running = [(each, i, each.reset(seeds[i])) for i, each in enumerate(simulators[: len(seeds)])]
    waiting = iter(range(len(running), len(seeds)))
    kept: list[np.ndarray] = []
    while running:
        rows = np.array([observation for _, _, observation in running])
        kept += [*rows[: _KEPT - len(kept)]]
        actions, stepping, running = act(torch.from_numpy(rows)).numpy(), running, []
        for (simulator, episode, _), action in zip(stepping, actions, strict=True):
            observation, reward, terminated, truncated = simulator.step(action)
            returns[episode] += reward
            lengths[episode] += 1
            if not (terminated or truncated):
                running.append((simulator, episode, observation))
            elif (following := next(waiting, None)) is not None:
                running.append((simulator, following, simulator.reset(seeds[following])))
    return Episodes(returns, lengths, torch.from_numpy(np.array(kept)))
