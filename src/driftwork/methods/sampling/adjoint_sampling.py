"""Adjoint sampling."""

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.methods.sampling.controlled import MAX_SCORE, SDESampler
from driftwork.methods.sampling.processes import Brownian
from driftwork.metrics.evidence import weight_curves
from driftwork.numerics import sde


class AdjointSampling(SDESampler):
    """Adjoint sampling (Havens et al., 2025): E ∫ |u(t, z_t) − ∇ r(z₁)|² dt / 2, for r = log ρ / N.

    The best control at (t, z) is the mean of ∇ r at the ends of its own paths through z. So it is
    regressed on that gradient, along Brownian bridges to its own draws, and one evaluation of the
    target serves a whole bridge. The arguments are those of `SDESampler`.
    """

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        if self.process != Brownian():
            raise InputError("Adjoint sampling needs Brownian motion from the origin.")
        chain, control = self.steer(self.network)
        with torch.no_grad():
            own = sde.simulate(chain, control, self.start(self.paths, generator), generator)
            reward, gradient = self.space.reward_with_gradient(own.end)
            states = self.process.states_to(chain, own.end, generator)[:-1]
            features = sde.features_along(control, states)
        u = control.field(control.table.unsqueeze(1), states, features)
        misfit = u - gradient.clamp(-MAX_SCORE, MAX_SCORE)
        loss = chain.variance @ misfit.square().sum(-1).mean(-1) / 2
        return loss, weight_curves(self.team.join(own.log_ratio + reward))
