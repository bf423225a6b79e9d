"""The normalised reference density from which annealing starts."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from driftwork.core.random import normal, uniform
from driftwork.core.target import Target
from driftwork.numerics.covariance import cholesky_of_rows, refine_scale

TAIL = 0.04
_CHUNK = 2**20


@dataclass(frozen=True)
class Mixture:
    """A mixture of Gaussians, each of which gives the share `tail` to a Cauchy of the same shape.

    The Cauchy part keeps importance weights bounded when the target's tails are heavy.
    Parameters are float64: `log_weight (k,)`, `mean (k, d)`, lower-triangular `scale (k, d, d)`.
    """

    log_weight: Tensor
    mean: Tensor
    scale: Tensor
    tail: float = TAIL

    @staticmethod
    def diagonal(mean: Tensor, std: Tensor) -> "Mixture":
        mean = mean.double()
        return Mixture(mean.new_zeros(1), mean[None], std.double().diag()[None])

    def sample(self, n: int, like: Tensor, generator: torch.Generator) -> Tensor:
        component = torch.multinomial(self.log_weight.exp(), n, True, generator=generator)
        z = normal((n, self.mean.shape[1]), like, generator)
        heavy = uniform((n, 1), z, generator) < self.tail
        z = z / torch.where(heavy, normal((n, 1), z, generator).abs().clamp_min(1e-6), 1.0)
        for k, (mean, scale) in enumerate(zip(self.mean.to(z), self.scale.to(z), strict=True)):
            chosen = component == k
            z[chosen] = mean + z[chosen] @ scale.T
        return z

    def with_score(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The log-density and its gradient."""
        values, scores = [], []
        for part in self._chunks(x):
            z = self._whiten(part)
            joint, precision = self._joint(z.square().sum(1))
            value = joint.logsumexp(0)
            pull = z.mul_((-_exp(joint - value) * precision).unsqueeze(1))
            values.append(value)
            scores.append(pull.flatten(0, 1).T @ self._inverse.to(x).flatten(0, 1))
        return torch.cat(values), torch.cat(scores)

    def squared_distance(self, x: Tensor) -> Tensor:
        """The squared Mahalanobis distance of each point from each component, as `(k, n)`."""
        return torch.cat([self._whiten(part).square().sum(1) for part in self._chunks(x)], -1)

    def log_density(self, x: Tensor) -> Tensor:
        return self._joint(self.squared_distance(x))[0].logsumexp(0)

    def log_shares(self, x: Tensor) -> Tensor:
        """log p(k | x), as `(k, n)`."""
        return self._joint(self.squared_distance(x))[0].log_softmax(0)

    def refit(self, x: Tensor, weight: Tensor, reshape: bool = True) -> "Mixture":
        """One step of expectation maximisation on points whose weights sum to one."""
        x = x.double()
        joint, precision = self._joint(self.squared_distance(x))
        share = joint.softmax(0) * weight
        mass = share.sum(-1)
        mean, scale = self.mean.clone(), self.scale.clone()
        # A component that few points belong to keeps its shape.
        ample = (mass**2 > 15 * share.square().sum(-1)) & (mass * len(x) > 10) & reshape
        owned = share > 1e-6 * share.amax(-1, keepdim=True)
        robust = share * precision / mass.unsqueeze(-1)
        # Small problems are bound by their calls, and large ones gain from leaving points out.
        groups = ample.nonzero().split(len(mass) if mean.numel() * len(x) < _CHUNK else 1)
        for (k,) in (each.T for each in groups if len(each)):
            own = owned[k].any(0)
            points, weight = x[own], (robust[k] * owned[k])[:, own]
            mean[k] = weight @ points / weight.sum(-1, keepdim=True)
            centred = points.T.contiguous() - mean[k].unsqueeze(-1)
            scale[k] = refine_scale(scale[k], centred.mT, weight)
        return Mixture(floored(mass.log()), mean, scale)

    def moments(self) -> tuple[Tensor, Tensor]:
        """The mean and a covariance factor of the whole, without its Cauchy tails."""
        weight = self.log_weight.exp()
        mean = weight @ self.mean
        rows = torch.cat([self.scale.mT, (self.mean - mean).unsqueeze(1)], 1)
        return mean, cholesky_of_rows((weight.sqrt()[:, None, None] * rows).flatten(0, 1))

    @cached_property
    def _inverse(self) -> Tensor:
        identity = torch.eye(self.mean.shape[1]).to(self.scale)
        return torch.linalg.solve_triangular(self.scale, identity, upper=False)

    @cached_property
    def _log_constant(self) -> Tensor:
        return (self.log_weight - self.scale.diagonal(dim1=1, dim2=2).log().sum(-1)).unsqueeze(-1)

    def _chunks(self, x: Tensor) -> tuple[Tensor, ...]:
        return x.split(max(256, _CHUNK // self.mean.numel()))

    def _whiten(self, x: Tensor) -> Tensor:
        """`(k, d, n)`: torch is several times slower along a short last axis."""
        return self._inverse.to(x) @ (x.T.contiguous() - self.mean.to(x).unsqueeze(-1))

    def _joint(self, r2: Tensor) -> tuple[Tensor, Tensor]:
        """log p(x, k), and the factor by which the tail weakens the pull towards the centre."""
        d = self.mean.shape[1]
        power = (d + 1) / 2
        core = math.log1p(-self.tail) - d / 2 * math.log(2 * math.pi) - r2 / 2
        tail = math.log(self.tail) + math.lgamma(power) - power * (math.log(math.pi) + r2.log1p())
        in_core = (core - tail).clamp(-30, 30).sigmoid()
        value = torch.maximum(core, tail) - torch.maximum(in_core, 1 - in_core).log()
        return value + self._log_constant.to(r2), in_core + (1 - in_core) * (d + 1) / (1 + r2)


@dataclass(frozen=True, kw_only=True)
class Bernoulli(Mixture):
    """The reference for spins: fair coins. `colours` are those of the target."""

    colours: Tensor

    @staticmethod
    def like(target: Target) -> "Bernoulli":
        assert target.colours is not None
        normal = Mixture.diagonal(target.origin(), target.origin() + 1)
        return Bernoulli(normal.log_weight, normal.mean, normal.scale, colours=target.colours)

    def sample(self, n: int, like: Tensor, generator: torch.Generator) -> Tensor:
        return (uniform((n, len(self.colours)), like, generator) < 0.5).to(like) * 2 - 1

    def with_score(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self.log_density(x), torch.zeros_like(x)

    def log_density(self, x: Tensor) -> Tensor:
        return torch.full_like(x[:, 0], -x.shape[1] * math.log(2))


def floored(log_mass: Tensor) -> Tensor:
    """Normalised log-weights with a floor, so that an underrated component is still visited."""
    return (0.95 * log_mass.softmax(0) + 0.05 / len(log_mass)).log()


def _exp(x: Tensor) -> Tensor:
    # Clamped because products of denormal numbers are very slow on a CPU.
    return x.clamp_min(-40).exp()
