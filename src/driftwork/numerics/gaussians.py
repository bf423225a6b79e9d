"""Mixtures of Gaussians whose weights and means may differ from row to row."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Gaussians:
    """k Gaussians in d dimensions, each in its own axes, where added noise keeps it diagonal.

    `Mixture` keeps Cholesky factors instead, which would need computing again at each noise level.
    Rows come last, where n may be 1: on a CPU, sums over a short last axis are slow.

    Attributes:
        log_weight: `(k, n)`.
        mean: `(k, d, n)`, in the component's axes.
        variance: `(k, d, 1)`, along them.
        axes: `(k, d, d)`, one in each row; None for one component in the plain coordinates.
    """

    log_weight: Tensor
    mean: Tensor
    variance: Tensor
    axes: Tensor | None

    def log_joint(self, x: Tensor) -> Tensor:
        """log p(x, k), as `(k, n)`."""
        distance = ((self._rotate(x) - self.mean).square() / self.variance).sum(1)
        return self.log_weight - (distance + (math.tau * self.variance).log().sum(1)) / 2

    def log_density(self, x: Tensor) -> Tensor:
        joint = self.log_joint(x)
        top = joint.detach().amax(0)
        return top + (joint - top).clamp_min(-40).exp().sum(0).log()

    def transform(self, noise: Tensor) -> Tensor:
        """Draws from standard normals `(n, d + 1)`, the last of which picks the component."""
        rows = torch.arange(noise.shape[0], device=noise.device)
        chosen = choose(self.log_weight.T.exp(), noise[:, -1])
        mean = self.mean.expand(-1, -1, noise.shape[0])[chosen, :, rows]
        x = mean + self.variance[chosen, :, 0].sqrt() * noise[:, :-1]
        for k, axes in enumerate(() if self.axes is None else self.axes):
            x = torch.where((chosen == k).unsqueeze(-1), x @ axes, x)
        return x

    def field(self, angle: Tensor, u: Tensor) -> Tensor:
        """The exact `Field` of the mixture, paired independently with noise."""
        sin, cos = angle.sin().reshape(-1), angle.cos().reshape(-1)
        offset = torch.addcmul(self._rotate(u), self.mean, sin, value=-1)
        variance = torch.addcmul(cos.square(), self.variance, sin.square())
        pull = offset / variance
        v = torch.addcmul(self.mean, (self.variance - 1) * sin, pull)
        if len(v) > 1:
            joint = self.log_weight - ((offset * pull).sum(1) + variance.log().sum(1)) / 2
            v = v * shares(joint).unsqueeze(1)
        v = v.flatten(0, 1).T
        return (v if self.axes is None else v @ self.axes.flatten(0, 1)) * cos.unsqueeze(-1)

    def _rotate(self, x: Tensor) -> Tensor:
        turned = x.T if self.axes is None else self.axes.flatten(0, 1) @ x.T
        return turned.view(len(self.variance), -1, x.shape[0])


def log_normal(z: Tensor) -> Tensor:
    """The standard normal's log-density at `(n, d)` points, in float64."""
    return -(z.double().square().sum(-1) + z.shape[1] * math.log(math.tau)) / 2


def shares(log_joint: Tensor) -> Tensor:
    """A softmax over the first axis that makes no denormal numbers, which are slow on a CPU."""
    weight = (log_joint - log_joint.detach().amax(0)).clamp_min(-30).exp()
    return weight / weight.sum(0)


def choose(probability: Tensor, noise: Tensor) -> Tensor:
    """An index for each standard normal in `noise (n,)`, with `probability (n, k)` or `(1, k)`."""
    edges = probability.double().cumsum(-1)
    level = torch.special.ndtr(noise.double()).unsqueeze(-1) * edges[:, -1:]
    return (edges[:, :-1] <= level).sum(-1)
