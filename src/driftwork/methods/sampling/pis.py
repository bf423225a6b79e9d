"""The path-integral sampler."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.options import Share
from driftwork.core.target import Target
from driftwork.devices.memory import require_memory
from driftwork.methods.sampling.controlled import Score, SDESampler
from driftwork.methods.sampling.mixture_control import MAX_STEPS
from driftwork.numerics import weights

if TYPE_CHECKING:
    Loss = Literal["log_variance", "kl"] | Callable[[Tensor], Tensor]
else:
    # What a config is checked against: a run can store a name, but not a function.
    Loss = Literal["log_variance", "kl"]


class PIS(SDESampler):
    """The path-integral sampler (Zhang and Chen, 2022): dz = u(t, z) dt + dW from the origin.

    u is the control that would be exact for the warm-up's mixture, plus a network. For a new
    objective, override `loss` and build it from `self.rollout(generator)`.

    Args:
        loss: Var log w on fixed paths (Richter and Berner, 2024); "kl", which is −E log w through
            the simulation; or a function from the fixed paths' log w `(n,)` to a scalar.
        replay: The share of the paths that run back from the warm-up's draws, for the forward KL.
        score: Whether the built-in network adds ∇ log ρ + z under a learned gate; "raw" adds
            ∇ log ρ. None: where the warm-up's fit is coarse.
        shared: The network, the reference process, the start and the warm-up: see `SDESampler`.
    """

    def __init__(
        self,
        target: Target,
        *,
        loss: Loss = "log_variance",
        replay: Share = 0.5,
        score: Score = None,
        **shared: Any,
    ) -> None:
        self.score = score
        super().__init__(target, **shared)
        if not (callable(loss) or loss in ("log_variance", "kl")):
            raise InputError(f"model.loss={loss} is not log_variance, kl or a function.")
        self.objective = loss
        self.replayed = 0 if self.warm_start is False else int(replay * self.paths)
        if self.paths - self.replayed < 2:
            raise InputError("model.paths must leave at least 2 paths that are not replayed.")
        if loss == "kl":
            # Autograd keeps every step's activations.
            units = sum(len(each) for each in self.network.parameters() if each.ndim == 1)
            steps = self.paths * (self.time_steps or MAX_STEPS)
            require_memory(8 * steps * units, "model.paths × time_steps")

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        own = self.rollout(generator, self.paths - self.replayed, self.objective == "kl")
        if self.objective == "kl":
            loss = -weights.finite_mean(own.log_ratio + own.reward)
        else:
            loss = (self.objective if callable(self.objective) else torch.var)(own.log_weight)
        if self.warmup and self.replayed:
            # The forward KL, on paths to the warm-up's draws, keeps every mode in view.
            ends = weights.pick(self.warmup.x, self.replayed, generator)
            reverse = self.log_weight_to(self.network, ends, generator)
            # Rounding can carry a draw from the very edge of the support across it.
            loss = loss + 2 * (weights.finite_mean(reverse) - self.warmup.evidence.log_z)
        return loss, own.curves
