"""Local maxima from many starts at once.

torch's and SciPy's L-BFGS solve one problem at a time; here a batch shares each evaluation.
"""

import torch
from torch import Tensor

from driftwork.core.target import Target

_MEMORY = 6


def climb(target: Target, x: Tensor, scale: Tensor, iterations: int = 120) -> tuple[Tensor, Tensor]:
    """L-BFGS ascent of each row, preconditioned by the factor `scale`: end points and values."""
    scale = scale.double()
    x = x.double()
    value, gradient = _evaluate(target, x, scale)
    ends, end_values = x.clone(), value.clone()
    active = torch.arange(len(x), device=x.device)
    gain = 0.1 / gradient.norm(dim=-1, keepdim=True).clamp_min(1e-30)
    length = torch.ones_like(gain)
    history: list[tuple[Tensor, Tensor, Tensor]] = []

    for _ in range(iterations):
        step = length * _direction(gradient, gain, history)
        trial = x + step @ scale.T
        new_value, new_gradient = _evaluate(target, trial, scale)
        better = (new_value > value).unsqueeze(-1)
        change = gradient - new_gradient
        curvature = _dot(step, change)
        curved = better & (curvature > 1e-12 * _dot(step, gradient))
        history = [*history[1 - _MEMORY :], (step, change, torch.where(curved, 1 / curvature, 0.0))]
        # With no curvature to go by, a step that worked is followed by a longer one.
        gain = torch.where(curved, curvature / _dot(change, change), gain * (1 + 3 * better))
        length = torch.where(better, (length * 4).clamp_max(1), length / 4)
        going = (_dot(step, gradient) > 1e-6).squeeze(-1)
        x, gradient = torch.where(better, trial, x), torch.where(better, new_gradient, gradient)
        value = torch.maximum(new_value, value)
        ends[active], end_values[active] = x, value

        left = int(going.sum())
        if not left:
            break
        if left < 0.7 * len(x):
            active, x, value, gradient, gain, length = (
                each[going] for each in (active, x, value, gradient, gain, length)
            )
            history = [(s[going], y[going], inverse[going]) for s, y, inverse in history]
    return ends, end_values


def _evaluate(target: Target, x: Tensor, scale: Tensor) -> tuple[Tensor, Tensor]:
    value, score = target.with_score(x)
    return value.double(), score.double() @ scale


def _dot(a: Tensor, b: Tensor) -> Tensor:
    return (a * b).sum(-1, keepdim=True)


def _direction(
    gradient: Tensor, gain: Tensor, history: list[tuple[Tensor, Tensor, Tensor]]
) -> Tensor:
    """The two-loop recursion. A pair whose inverse curvature is zero has no effect."""
    direction, alphas = gradient, []
    for s, y, inverse in reversed(history):
        alphas.append(inverse * _dot(s, direction))
        direction = direction - alphas[-1] * y
    direction = gain * direction
    for (s, y, inverse), alpha in zip(history, reversed(alphas), strict=True):
        direction = direction + (alpha - inverse * _dot(y, direction)) * s
    return direction
