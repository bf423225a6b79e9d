"""Regions of a target, each with coordinates in which it is easy to learn one axis at a time."""

from dataclasses import dataclass, replace
from functools import cached_property

import torch
from torch import Tensor

from driftwork.core.random import normal
from driftwork.numerics.gaussians import choose
from driftwork.numerics.mixture import Mixture

# Components that share this much of the lighter one's mass are parts of one shape.
_TOUCHING = 0.02


@dataclass(frozen=True)
class Preconditioner:
    """x = mean + scale u in each region. Tensors are float64.

    A point belongs to a region with the chance r(k | x) that `gate` gives to its components. So
    ρ(x) r(k | x) is a density on pairs with the same Z, and a draw needs only its own region's.

    Attributes:
        owner: The region of each component of `gate`.
    """

    gate: Mixture
    owner: Tensor
    mean: Tensor
    scale: Tensor

    @staticmethod
    def apart(gate: Mixture) -> "Preconditioner":
        """A region for each component."""
        owner = torch.arange(len(gate.mean), device=gate.mean.device)
        return Preconditioner(gate, owner, gate.mean, gate.scale)

    @staticmethod
    def joined(gate: Mixture, x: Tensor) -> "Preconditioner":
        """A region for each set of components that touch, as the particles `x` show."""
        share = Preconditioner.apart(gate).log_shares(x).exp()
        mass = share.sum(-1)
        linked = (share @ share.T > _TOUCHING * mass.minimum(mass.unsqueeze(-1))).double()
        linked.fill_diagonal_(1)
        for _ in range(len(linked).bit_length()):
            linked = (linked @ linked).sign()
        owner = linked.argmax(-1).unique(return_inverse=True)[1]
        moments = [
            Mixture(gate.log_weight[own].log_softmax(0), gate.mean[own], gate.scale[own]).moments()
            for own in (owner == k for k in range(int(owner.max()) + 1))
        ]
        return Preconditioner(gate, owner, *map(torch.stack, zip(*moments, strict=True)))

    def log_shares(self, x: Tensor) -> Tensor:
        """log r(k | x), as `(k, n)`. Cauchy tails would mix distant regions' points."""
        if len(self.mean) == 1:
            return torch.zeros_like(x.T[:1], dtype=torch.float64)
        parts = zip(self.gate.mean, *self._gate, strict=True)
        own = [
            level - ((x - mean) @ inverse.T).square().sum(-1) / 2 for mean, inverse, level in parts
        ]
        stacked = torch.stack(own).log_softmax(0)
        return torch.stack([stacked[members].logsumexp(0) for members in self._members])

    def locate(self, x: Tensor, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """A region drawn for each point, and the point in its coordinates."""
        region = choose(self.log_shares(x).exp().T, normal((len(x),), self.mean, generator))
        return region, _by_region(x - self.mean[region], self._inverse, region)

    def place(self, u: Tensor, region: Tensor) -> Tensor:
        return self.mean[region] + _by_region(u.double(), self.scale, region)

    def log_factor(self, x: Tensor, region: Tensor) -> Tensor:
        """What turns log ρ(x) into the log-density of (k, u)."""
        return self.log_shares(x).gather(0, region[None])[0] + self._log_volume[region]

    def pull(self, score: Tensor, region: Tensor) -> Tensor:
        """A gradient in x as one in u."""
        return _by_region(score.double(), self.scale.mT, region)

    @cached_property
    def _gate(self) -> tuple[Tensor, Tensor]:
        volume = self.gate.scale.diagonal(dim1=1, dim2=2).log().sum(-1)
        return torch.linalg.inv(self.gate.scale), self.gate.log_weight - volume

    @cached_property
    def _members(self) -> list[Tensor]:
        return [(self.owner == k).nonzero()[:, 0] for k in range(len(self.mean))]

    @cached_property
    def _inverse(self) -> Tensor:
        return torch.linalg.inv(self.scale)

    @cached_property
    def _log_volume(self) -> Tensor:
        return torch.linalg.slogdet(self.scale)[1]


def transforms(
    preconditioner: Preconditioner, x: Tensor, score: Tensor, generator: torch.Generator
) -> list[Preconditioner]:
    """Several choices of axes. No rule says which is best, so they must be tried.

    They are the user's own; those, led by the ones that set the target's local width, as the scale
    of a hierarchical model does; and the most independent directions, the most Gaussian first.
    """
    region, u = preconditioner.locate(x, generator)
    steepness = (preconditioner.pull(score, region).square().sum(-1) + 1e-12).log()
    reordered, turned = preconditioner.scale.clone(), preconditioner.scale.clone()
    for k, scale in enumerate(preconditioner.scale):
        own = region == k
        if own.sum() >= 10 * (u.shape[1] + 10):
            reordered[k] = scale @ _led_by_width(scale, u[own], steepness[own])
            turned[k] = scale @ _independent(u[own], generator)
    return [
        preconditioner,
        replace(preconditioner, scale=reordered),
        replace(preconditioner, scale=turned),
    ]


def reach_of(score: Tensor) -> Tensor:
    """F^(-1/2), for the Fisher information F of scores in coordinates of unit variance."""
    length = score.norm(dim=-1, keepdim=True)
    score = score * (length.quantile(0.995) / length).nan_to_num(1.0).clamp_max(1)
    information, axes = torch.linalg.eigh(score.T @ score / len(score))
    return axes * information.clamp(1, 1e8).rsqrt() @ axes.T


def _led_by_width(scale: Tensor, u: Tensor, steepness: Tensor) -> Tensor:
    """The rotation that makes `scale` triangular in another order of the user's coordinates."""
    x = u @ scale.T
    ranks = torch.cat([x, steepness.unsqueeze(-1)], -1).argsort(0).argsort(0).double()
    order = ranks.T.corrcoef()[-1, :-1].abs().argsort(descending=True)
    return torch.linalg.qr(scale[order].T).Q


def _independent(u: Tensor, generator: torch.Generator) -> Tensor:
    """Columns along which `u` is most nearly independent, by FastICA (Hyvärinen, 1999)."""
    u = u - u.mean(0)
    variance, axes = torch.linalg.eigh(u.T @ u / len(u))
    root = axes * variance.clamp_min(1e-6).sqrt()
    white = u @ torch.linalg.inv(root).T
    rotation = torch.linalg.qr(normal(root.shape, root, generator)).Q
    for _ in range(min(200, int(2e10 / (u.numel() * len(root))) + 1)):
        y, step = white @ rotation, torch.zeros_like(rotation)
        odd, even = y.tanh(), (1 + y.square()).sqrt()
        # One contrast sees peaks and flat tops, and the other skew. Each counts by its signal.
        for bent, slope in [(odd, 1 - odd.square()), (even - even.mean(0), y / even)]:
            along = (y * bent).mean(0)
            trust = (along - slope.mean(0)) / (bent.square().mean(0) - along.square() + 1e-3)
            step += trust * (white.T @ bent / len(u) - rotation * slope.mean(0))
        left, _, right = torch.linalg.svd(step)
        rotation = left @ right
    ordered = (white @ rotation).sort(0).values
    gaussian = torch.special.ndtri((torch.arange(len(u)).to(u) + 0.5) / len(u))
    return root @ rotation[:, (gaussian @ ordered).argsort(descending=True)]


def _by_region(rows: Tensor, matrices: Tensor, region: Tensor) -> Tensor:
    result = rows @ matrices[0].T
    for k in range(1, len(matrices)):
        result = torch.where((region == k).unsqueeze(-1), rows @ matrices[k].T, result)
    return result
