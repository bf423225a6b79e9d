"""The rules that a finite environment publishes, checked against its own steps."""

from typing import Any

import gymnasium
import numpy as np
import torch

from driftwork.core.environment import Outcomes
from driftwork.problems.environments.simulator import CheckedSimulator

_TRIAL_STEPS = 3000
_HARMLESS = (
    gymnasium.wrappers.TimeLimit,
    gymnasium.wrappers.OrderEnforcing,
    gymnasium.wrappers.PassiveEnvChecker,
)


def published_rules(sample: CheckedSimulator) -> Outcomes | None:
    """From `P[state][action]`, a list of (probability, successor, reward, terminated).

    That is how Gymnasium's own finite environments publish their rules. A wrapper that
    changes observations, actions or rewards would make them false, so none is allowed.
    """
    env, spaces = sample.env, sample.spaces
    while isinstance(env, _HARMLESS):
        env = env.env
    if not (hasattr(env, "P") and spaces.choices and spaces.size == 1 and spaces.counts[0]):
        return None
    first, lowest = spaces.starts[0], int(spaces.low[0])
    try:
        entries = [
            [state, action, chance, successor - first, reward, terminated]
            for state in range(spaces.counts[0])
            for action in range(spaces.choices)
            for chance, successor, reward, terminated in env.P[state + first][action + lowest]
        ]
        columns = torch.tensor(entries, dtype=torch.float64).unbind(1)
    except (LookupError, TypeError, ValueError):
        return None
    state, action, chance, successor, reward, terminated = columns
    pair = (state * spaces.choices + action).long()
    totals = pair.bincount(chance, spaces.counts[0] * spaces.choices)
    valid = (chance >= 0) & (successor >= 0) & (successor < spaces.counts[0])
    if not ((valid & reward.isfinite()).all() and ((totals - 1).abs() < 1e-6).all()):
        return None
    if not _follows(sample, {tuple(entry[:2] + entry[3:]) for entry in entries}):
        return None
    return Outcomes(
        state.long(), action.long(), chance, successor.long(), reward, terminated.bool()
    )


def _follows(sample: CheckedSimulator, possible: set[tuple[Any, ...]]) -> bool:
    """Whether random steps all have outcomes that the published rules allow."""
    random, first, ended = np.random.default_rng(0), sample.spaces.starts[0], True
    for step, action in enumerate(random.integers(sample.spaces.choices, size=_TRIAL_STEPS)):
        if ended:
            state = sample.reset(step)[0] - first
        row, reward, terminated, truncated = sample.step(action + sample.spaces.low[0])
        if (state, action, row[0] - first, reward, terminated) not in possible:
            return False
        state, ended = row[0] - first, terminated or truncated
    return True
