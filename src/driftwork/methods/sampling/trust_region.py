"""Log-variance within a trust region."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from driftwork.core.method import SILENT, Monitor
from driftwork.core.options import Count, Positive
from driftwork.core.random import stream
from driftwork.core.state import Stored
from driftwork.core.target import Target
from driftwork.devices.memory import require_memory
from driftwork.methods.sampling.controlled import SDESampler, floored
from driftwork.methods.sampling.mixture_control import MAX_STEPS
from driftwork.metrics.evidence import weight_curves
from driftwork.numerics import sde, weights


@dataclass(frozen=True)
class TrustRegionStage:
    """`aim` is β log w less log dP⁰/dP, for each of the `paths`."""

    seed: int
    paths: sde.Paths
    aim: Tensor
    curves: dict[str, Tensor]


class TrustRegion(SDESampler):
    """Log-variance in a trust region (Blessing et al., 2025). It needs no gradient of the target.

    Each stage draws paths from the control as it stands, P. It then fits the control to P w^β, for
    the largest β with KL(P w^β ‖ P) ≤ `radius`.

    Args:
        buffer, stage_steps: The paths and the updates of a stage.
        shared: As for `SDESampler`.
    """

    stage: Stored[TrustRegionStage]
    capturable = False

    def __init__(
        self,
        target: Target,
        *,
        radius: Positive = 0.1,
        buffer: Count = 4096,
        stage_steps: Count = 50,
        **shared: Any,
    ) -> None:
        super().__init__(target, **shared)
        require_memory(24 * buffer * (self.time_steps or MAX_STEPS) * target.dim, "model.buffer")
        self.radius, self.size, self.stage_steps = radius, buffer, stage_steps

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        super().prepare(generator, monitor)
        self._begin_stage(generator.initial_seed(), 0)

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        (process, control), kept = self.steer(self.network), self.stage.paths
        assert kept.states is not None
        picks = torch.randint(
            self.size, (self.paths,), generator=generator, device=generator.device
        )
        features = None if kept.features is None else kept.features[:, picks]
        paths = sde.along(process, control, kept.states[:, picks], features)
        log_ratio = self.team.join(sde.differentiable_log_ratio(process, control, paths))
        aim = self.team.join(self.stage.aim[picks])
        return floored(aim + log_ratio, log_ratio).var(), self.stage.curves

    def on_step(self, step: int) -> None:
        super().on_step(step)
        if step % self.stage_steps == 0:
            self._begin_stage(self.stage.seed, step)

    @torch.no_grad()
    def _begin_stage(self, seed: int, step: int) -> None:
        generator = stream(seed, "stage", step, device=self.target.device)
        process, control = self.steer(self.average)
        paths = sde.simulate(process, control, self.start(self.size, generator), generator, True)
        log_weight = paths.log_ratio + self.reward(paths)
        power = trusted_power(log_weight, self.radius)
        curves = weight_curves(log_weight) | {"power": log_weight.new_tensor(power)}
        self.stage = TrustRegionStage(seed, paths, power * log_weight - paths.log_ratio, curves)


def trusted_power(log_weight: Tensor, radius: float) -> float:
    """The largest β ≤ 1 with KL(P w^β ‖ P) ≤ `radius`, over the paths that have any weight."""
    log_weight, low, high = log_weight[log_weight.isfinite()], 0.0, 2.0
    for _ in range(30):
        middle = (low + high) / 2
        entropy = torch.special.entr(weights.normalise(middle * log_weight)).sum()
        within = math.log(max(len(log_weight), 1)) - entropy <= radius
        low, high = (middle, high) if within else (low, middle)
    return min(low, 1.0)
