"""The soft Bellman equation, Q(x, u) = E[r + γ α log Σ exp(Q(x′, ·) / α)], and its solution."""

import math

import torch
from torch import Tensor

from driftwork.core.environment import Outcomes
from driftwork.core.method import SILENT, Monitor

# A temperature that is a tensor is taken to be positive, so that no call waits for its device.


def soft_maximum(q: Tensor, temperature: Tensor | float) -> Tensor:
    """α log Σ exp(Q / α) over the last axis; at α = 0, the maximum."""
    top = q.amax(-1, keepdim=True)
    if isinstance(temperature, Tensor) or temperature:
        top = top + temperature * ((q - top) / temperature).logsumexp(-1, keepdim=True)
    return top.squeeze(-1)


def soft_policy(q: Tensor, temperature: Tensor | float) -> Tensor:
    """The probabilities ∝ exp(Q / α); at α = 0, shared equally among the best actions."""
    gap = q - q.amax(-1, keepdim=True)
    warm = isinstance(temperature, Tensor) or temperature
    return (gap / temperature if warm else gap.masked_fill(gap < 0, -math.inf)).softmax(-1)


def soft_value_iteration(
    outcomes: Outcomes,
    shape: tuple[int, ...],
    temperature: float,
    discount: float,
    baseline: float = 0.0,
    sweeps: int = 100_000,
    monitor: Monitor = SILENT,
) -> tuple[Tensor, int, bool]:
    """Q, of shape (states, actions), the sweeps that it took, and whether it converged.

    Args:
        baseline: The entropy that earns nothing; each step's bonus is α (H − baseline).
    """
    pair = outcomes.state * shape[1] + outcomes.action
    q = outcomes.probability.new_zeros(math.prod(shape))
    reward = q.index_add(0, pair, outcomes.probability * outcomes.reward)
    weight = discount * outcomes.probability * ~outcomes.terminated
    for sweep in range(1, sweeps + 1):
        value = soft_maximum(q.view(shape), temperature) - temperature * baseline
        before, q = q, reward.index_add(0, pair, weight * value[outcomes.successor])
        change = float((q - before).abs().max())
        converged = change <= 1e-12 * float(torch.linalg.vector_norm(q, math.inf))
        if converged or sweep == sweeps or sweep % math.ceil(sweep / 100) == 0:
            monitor.record(sweep, {"largest_change": change})
            monitor.show("sweeping", sweep / sweeps)
        if converged:
            break
    return q.view(shape), sweep, converged
