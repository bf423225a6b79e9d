"""Adjoint sampling (Havens et al., 2025), from its mathematics.

The best control at (t, x) is the mean gradient of the reward at the ends of its own paths through
x. So the control is regressed on that gradient, along Brownian bridges to its own draws. One
evaluation of the target serves a whole bridge, and nothing is differentiated through a simulation.
"""

import torch
from torch import Tensor

from driftwork.core.options import Count, Positive
from driftwork.core.target import Target
from driftwork.methods.sampling.pis import PIS
from driftwork.metrics.evidence import weight_curves
from driftwork.numerics import sde

_STEEPEST = 100.0


class AdjointSampling(PIS):
    """The options are described in `conf/model/adjoint_sampling.yaml`."""

    def __init__(
        self,
        target: Target,
        *,
        paths: Count = 256,
        time_steps: Count | None = None,
        width: Count = 64,
        lr: Positive = 0.003,
    ) -> None:
        super().__init__(
            target, paths=paths, time_steps=time_steps, replay=0.0, score=False, width=width, lr=lr
        )

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        process, control = self.steer(self.network)
        with torch.no_grad():
            own = sde.simulate(process, control, self.start(self.paths, generator), generator)
            reward, gradient = self.space.reward_with_gradient(own.end)
            states = self.states_to(process, own.end, generator)[:-1]
            features = sde.features_along(control, states)
        misfit = control.field(control.table.unsqueeze(1), states, features) - gradient.clamp(
            -_STEEPEST, _STEEPEST
        )
        loss = process.variance @ misfit.square().sum(-1).mean(-1) / 2
        return loss, weight_curves(self.team.join(own.log_ratio + reward))
