"""Steering Brownian motion from the origin to a Gaussian mixture: the control and a time grid."""

import numpy as np
import torch
from torch import Tensor

from driftwork.numerics.mixture import Mixture

MIN_STEPS, MAX_STEPS = 24, 160


class MixtureControl:
    """u(t, x) = (E[x₁ | x_t = x] - x) / (1 - t), for unit noise and x₁ from the mixture.

    Given the component N(m, S), x_t is N(t m, t C) with C = t S + (1 - t) I, and the control is
    C⁻¹ (m + (S - I) x). In the eigenvectors of S all of that is diagonal, at every time.
    """

    def __init__(self, mixture: Mixture, times: Tensor) -> None:
        log_weight, mean, scale = mixture.log_weight, mixture.mean, mixture.scale
        vectors, root, _ = torch.linalg.svd(scale)
        spread, centre = root.square(), (mean.unsqueeze(1) @ vectors).squeeze(1)
        t = times.to(mean)[:, None, None]
        c = t * spread + 1 - t
        # Shapes put the points last, (step, component, axis, point), so that sums are contiguous.
        self.basis = vectors.mT.flatten(0, 1)
        self.centre = (t * centre).unsqueeze(-1)
        self.precision = (1 / (2 * t * c)).nan_to_num(posinf=0.0).unsqueeze(-2)
        self.constant = (log_weight - c.log().sum(-1) / 2)[..., None, None]
        self.slope = ((spread - 1) / c).unsqueeze(-1)
        self.offset = centre.unsqueeze(-1)

    def __call__(self, step: int, x: Tensor) -> Tensor:
        if (self.basis.dtype, self.basis.device) != (x.dtype, x.device):
            vars(self).update({name: value.to(x) for name, value in vars(self).items()})
        y = (self.basis @ x.T).view(*self.offset.shape[:2], -1).sub_(self.centre[step])
        joint = torch.baddbmm(self.constant[step], self.precision[step], y.square(), alpha=-1)
        # The floor keeps out denormal numbers, which are very slow on a CPU.
        share = (joint - joint.amax(0)).clamp_min(-30).softmax(0)
        return (torch.addcmul(self.offset, self.slope[step], y) * share).flatten(
            0, 1
        ).T @ self.basis


def fitted_times(variances: Tensor, shares: Tensor, steps: int | None) -> Tensor:
    """A time grid for steering to a target whose axes have the given local `variances (k, d)`.

    An Euler step from t costs about (Δt (1 - λ) / (t λ + 1 - t))² / 4 nats on an axis of variance
    λ, so narrow modes need short steps near t = 1. This grid makes every step cost the same,
    on average over `shares (k,)`. With no `steps`, it takes enough to lose a third of a nat.
    """
    ends = torch.logspace(-7, -0.31, 200).to(variances)
    t = torch.cat([ends.new_zeros(1), ends, 1 - ends.flip(0), ends.new_ones(1)])
    middles = ((t[1:] + t[:-1]) / 2).tolist()
    cost = [shares @ ((1 - variances) / (s * variances + 1 - s)).square().sum(-1) for s in middles]
    length = torch.cat([t[:1], ((torch.stack(cost) + 1).sqrt() * t.diff()).cumsum(0)]).cpu()
    steps = steps or min(max(round(0.75 * float(length[-1]) ** 2), MIN_STEPS), MAX_STEPS)
    even = np.linspace(0, float(length[-1]), steps + 1)
    return torch.from_numpy(np.interp(even, length.numpy(), t.cpu().numpy())).to(variances)
