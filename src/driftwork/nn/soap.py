"""SOAP, which torch does not have."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor

_MOMENTUM, _MEMORY = 0.9, 0.98
_EVERY, _WIDEST = 10, 512


class Soap(torch.optim.Optimizer):
    """Adam in the eigenbasis of each weight matrix's gradient covariances (Vyas et al., 2025).

    W ← W − lr · L Adam(Lᵀ G R) Rᵀ, for the eigenvectors L of E[G Gᵀ] and R of E[Gᵀ G]. A regression
    without noise reaches many digits in a fraction of Adam's steps.

    Args:
        parameters: The last two axes of each are its matrix; others count separate matrices.
    """

    def __init__(self, parameters: Iterable[Tensor], lr: float) -> None:
        super().__init__(parameters, {"lr": lr})

    def step(self, closure: Any = None) -> Any:
        loss = closure() if closure else None
        with torch.no_grad():
            for group in self.param_groups:
                for weights in group["params"]:
                    if weights.grad is not None and weights.numel():
                        direction = _direction(self.state[weights], torch.atleast_2d(weights.grad))
                        weights.sub_(direction.view_as(weights), alpha=group["lr"])
        return loss


def _direction(state: dict[str, Any], gradient: Tensor) -> Tensor:
    if not state:
        state |= {"count": 0} | {name: torch.zeros_like(gradient) for name in ("mean", "square")}
    count = state["count"] = state["count"] + 1
    rotated = min(gradient.shape[-2:]) > 1
    for axis, rows in enumerate([gradient, gradient.mT] * rotated):
        if rows.shape[-2] <= _WIDEST:
            _follow_axes(state, axis, rows @ rows.mT)
    state["mean"].lerp_(gradient, 1 - _MOMENTUM)
    left, right = state.get("axes0"), state.get("axes1")
    both = torch.stack([gradient, state["mean"]])
    both = both if left is None else left.mT @ both
    both = both if right is None else both @ right
    square = state["square"].lerp_(both[0].square(), 1 - _MEMORY)
    # The floor keeps a direction that has only seen rounding errors from taking whole steps.
    floor = 1e-3 * square.mean((-2, -1), keepdim=True).sqrt() + 1e-12
    debiasing = (1 - _MEMORY**count) ** 0.5 / (1 - _MOMENTUM**count)
    step = (both[1] / (square.sqrt() + floor) * debiasing).clamp_(-2, 2)
    step = step if left is None else left @ step
    return step if right is None else step @ right.mT


def _follow_axes(state: dict[str, Any], axis: int, covariance: Tensor) -> None:
    kept = state.setdefault(f"covariance{axis}", covariance).lerp_(covariance, 1 - _MEMORY)
    if state["count"] % _EVERY == 1:
        # One step of the power iteration, which keeps each axis beside its second moment.
        identity = torch.eye(kept.shape[-1], dtype=kept.dtype, device=kept.device)
        scaled = kept / (kept.abs().amax((-2, -1), keepdim=True) + 1e-30) + 1e-6 * identity
        state[f"axes{axis}"] = torch.linalg.qr(scaled @ state.get(f"axes{axis}", identity)).Q
