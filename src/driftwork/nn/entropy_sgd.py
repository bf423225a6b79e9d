"""Descent on the local entropy, which favours wide minima."""

from collections.abc import Iterable
from typing import Any

import torch

from driftwork.core.errors import InputError
from driftwork.core.options import Count, NonNegative, Positive, Rate, Seed, Share
from driftwork.core.random import normal, stream


class EntropySGD(torch.optim.Optimizer):
    """Entropy-SGD (Chaudhari et al., 2017). Each `step` takes one gradient, as in any loop.

    The weights take Langevin steps on f(y) + |y - x|² / 2γ. After every `inner_steps` of them, the
    centre x moves by -γ ∇u, towards their mean, and the weights are set to it: stop at such a step.

    Args:
        lr: Of the Langevin steps.
        gamma: The width of the smoothing at the start.
        scoping: γ shrinks by this share at each move of the centre.
        temperature: 1/β. At zero, the only noise is that of the batches.
        rate: The share of the way to their mean that the centre goes.
        momentum: Of both the Langevin steps and the centre's.
    """

    def __init__(
        self,
        params: Iterable[Any],
        *,
        lr: Positive = 0.1,
        gamma: Positive = 10.0,
        scoping: Share = 0.001,
        inner_steps: Count = 10,
        temperature: NonNegative = 1e-8,
        rate: Rate = 1.0,
        momentum: Share = 0.5,
        seed: Seed = 0,
    ) -> None:
        positive = min(lr, gamma, rate, inner_steps) > 0
        if not (positive and temperature >= 0 and 0 <= scoping < 1 and 0 <= momentum < 1):
            raise InputError(
                "lr, gamma, rate and inner_steps must be above zero; temperature at least zero; "
                "and scoping and momentum from zero to below one."
            )
        options = {"lr": lr, "gamma": gamma, "scoping": scoping, "inner_steps": inner_steps}
        options |= {"temperature": temperature, "rate": rate, "momentum": momentum}
        super().__init__(params, options | {"seed": seed, "count": 0})

    def step(self, closure: Any = None) -> Any:
        with torch.enable_grad():
            loss = closure() if closure else None
        for number, group in enumerate(self.param_groups):
            self._step(group, number)
        return loss

    @torch.no_grad()
    def _step(self, group: dict[str, Any], number: int) -> None:
        rounds, place = divmod(group["count"], group["inner_steps"])
        group["count"] += 1
        gamma = group["gamma"] * (1 - group["scoping"]) ** rounds
        lr, momentum = group["lr"], group["momentum"]
        # With momentum, this much noise keeps the temperature.
        noise = (2 * lr * (1 - momentum) * group["temperature"]) ** 0.5
        for index, y in enumerate(group["params"]):
            if not (state := self.state[y]):
                state |= {"centre": y.clone(), "mean": y.clone()}
                state |= {name: torch.zeros_like(y) for name in ("inner", "outer")}
            if y.grad is not None:
                # The spring is taken implicitly, so that it stays stable however small γ gets.
                change = state["inner"].mul_(momentum).sub_(y.grad, alpha=lr)
                if noise:
                    key = group["seed"], number, index, group["count"]
                    change.add_(normal(y.shape, y, stream(*key, device=y.device)), alpha=noise)
                change.lerp_(state["centre"] - y, lr / (lr + gamma))
                y.add_(change)
            # Later steps count for more, since the chain starts at the centre.
            state["mean"].lerp_(y, 2 / (place + 2))
            if place + 1 == group["inner_steps"]:
                move = state["mean"] - state["centre"]
                state["outer"].mul_(momentum).add_(move, alpha=group["rate"])
                y.copy_(state["centre"].add_(state["outer"]))
