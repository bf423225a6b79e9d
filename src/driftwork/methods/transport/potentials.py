"""A Schrödinger bridge whose potential is a mixture of Gaussians (Korotin et al., 2024).

Given x, a component k is picked, and then y ~ N(end + S (x - start), ε S). Any such coupling is the
exact bridge between its own marginals. At the best one, each component is the closed-form bridge
between the parts of the two sets that it owns, so it is fitted by iterating that, not by descent.
"""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from driftwork.core.random import normal, uniform
from driftwork.core.snapshots import Snapshots
from driftwork.numerics.memberships import k_means
from driftwork.numerics.transport.bures import bridge_matrix, root_of
from driftwork.numerics.transport.costs import Costs, QuadraticCosts
from driftwork.numerics.transport.sinkhorn import couple, softmax
from driftwork.numerics.weights import equalise

_PAIRED, _ROUNDS, _CHUNK = 4096, 8, 2**21
TOLERANCE = 1e-3
Moments = tuple[Tensor, ...]


@dataclass(frozen=True)
class MixturePotential:
    """In float64: `offset (k,)`, `start (k, d)`, `end (k, d)`, and S as `matrix (k, d, d)`.

    Attributes:
        error: The L1 distance between the components' shares of the two sets.
    """

    offset: Tensor
    start: Tensor
    end: Tensor
    matrix: Tensor
    epsilon: float
    error: float = 0.0

    def logits(self, x: Tensor) -> Tensor:
        """`(n, k)`: of picking each component."""
        return self.offset + _quadratic(x, self.start, self.matrix, self.end) / self.epsilon

    def draw(self, x: Tensor, generator: torch.Generator) -> Tensor:
        picked, y = pick(softmax(self.logits(x)), generator), torch.empty_like(x)
        noise = normal(x.shape, x, generator) * self.epsilon**0.5
        for k, root in enumerate(root_of(self.matrix)):
            own = picked == k
            y[own] = self.end[k] + (x[own] - self.start[k]) @ self.matrix[k] + noise[own] @ root
        return y

    def loss(self, x: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Terms whose two means add up to the KL from the true bridge, plus a constant."""
        energy = _quadratic(y, self.end, torch.linalg.inv(self.matrix), self.start)
        energy += (self.start * self.end).sum(-1)
        log_v = self.offset - energy / self.epsilon - self.matrix.logdet() / 2
        return self.logits(x).logsumexp(1), -log_v.logsumexp(1)


def pick(shares: Tensor, generator: torch.Generator) -> Tensor:
    """A column for each row, with the chances in that row."""
    edges = shares.cumsum(1)
    level = (1 - uniform((len(edges), 1), edges, generator)) * edges[:, -1:]
    return torch.searchsorted(edges, level)[:, 0]


def paired(sets: Snapshots, epsilon: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    """Equally weighted pairs from Sinkhorn's plan, between at most a few thousand points a side."""
    n = min(max(len(sets.x), len(sets.y)), _PAIRED)
    x, y = (equalise(z, w.log(), n, generator) for z, w in [(sets.x, sets.a), (sets.y, sets.b)])
    even = sets.a.new_full((n,), 1 / n)
    plan = couple(QuadraticCosts(x, y), even, even, epsilon, 0.01, 300)
    return x, y[torch.cat([pick(shares, generator) for _, shares in plan.conditionals()])]


def fit_potential(sets: Snapshots, epsilon: float, centres: Tensor, tied: bool) -> MixturePotential:
    """`centres (k, 2, d)` are those of clusters of pairs, which have one shape if `tied`.

    The points are in float64.
    """
    # Soft shares of the target, which each component keeps, and so the target keeps its moments.
    gaps = torch.cdist(sets.y, centres[:, 1]).square()
    blur = gaps.amin(1).mean() / sets.y.shape[1] + 1e-12
    shares = softmax(gaps / (-2 * blur))
    alive = sets.b @ shares > 1e-4 / len(centres)
    mass, end, spread = _shrunk(_moments(sets.y, sets.b, shares[:, alive]), sets.b, tied)
    mass, start = mass / mass.sum(), centres[alive, 0]
    matrix = bridge_matrix(_covariance(sets.x, sets.a), _covariance(sets.y, sets.b), epsilon)
    found = MixturePotential(torch.zeros_like(mass), start, end, matrix.expand_as(spread), epsilon)
    if len(mass) == 1:
        return replace(found, start=(sets.a @ sets.x)[None])
    owned: Moments = ()
    for number in range(_ROUNDS):
        now = _moments(sets.x, sets.a, _balanced(found, sets, mass)[1])
        # Averaged, because the shares of x answer sharply to the matrices when ε is small.
        pairs = zip(owned or now, now, strict=True)
        owned = tuple(old.lerp(new, 2 / (number + 2)) for old, new in pairs)
        _, start, within = _shrunk(owned, sets.a, tied)
        found = replace(found, start=start, matrix=bridge_matrix(within, spread, epsilon))
    return _balanced(found, sets, mass)[0]


def clustered(x: Tensor, y: Tensor, count: int, tied: bool, generator: torch.Generator) -> Tensor:
    """The centres `(k, 2, d)` of k-means on pairs, with each side in its own overall unit.

    Components of one shape stand for branches, so then only the side that has them counts.
    """
    pairs = torch.stack([x, y], 1)
    z = pairs / (pairs.var(0).sum(-1, keepdim=True).sqrt().nan_to_num(0.0) + 1e-300)

    def grouped(points: Tensor) -> tuple[float, Tensor]:
        own = k_means(points, count, generator, 10)
        own = own[own.any(1)]
        return float((own @ points).square().sum(1) @ (1 / own.sum(1))), own / own.sum(1, True)

    sides = (z - z.mean(0)).unbind(1) if tied else [z.flatten(1)]
    own = max(map(grouped, sides), key=lambda each: each[0])[1]
    return (own @ pairs.flatten(1)).unflatten(1, (2, -1))


def _balanced(
    found: MixturePotential, sets: Snapshots, mass: Tensor
) -> tuple[MixturePotential, Tensor]:
    """With the offsets that give each component its `mass` of x; and the shares of each x."""
    table = -found.epsilon * found.logits(sets.x)
    rows, columns = (torch.arange(size).to(table)[:, None] for size in table.shape)
    costs = Costs(rows, columns, lambda i, k: table[i[:, 0].long()][:, k[:, 0].long()])
    plan = couple(costs, sets.a, mass, found.epsilon, TOLERANCE, 2000)
    found = replace(found, offset=found.offset + plan.column, error=plan.marginal_error)
    return found, torch.cat([shares for _, shares in plan.conditionals()]).double()


def _quadratic(x: Tensor, centre: Tensor, matrix: Tensor, slope: Tensor) -> Tensor:
    """`(n, k)`: slope · u + u · matrix u / 2, where u = x - centre."""
    parts = (part - centre[:, None] for part in x.split(_CHUNK // centre.numel() + 1))
    return torch.cat([(u * slope[:, None].baddbmm(u, matrix, alpha=0.5)).sum(-1).T for u in parts])


def _moments(x: Tensor, weight: Tensor, shares: Tensor) -> Moments:
    """Each component's mass, and its sums of x and of x xᵀ."""
    owned = shares.T * weight
    return owned.sum(1), owned @ x, torch.stack([(x.T * each) @ x for each in owned])


def _covariance(x: Tensor, weight: Tensor) -> Tensor:
    return _shrunk(_moments(x, weight, torch.ones_like(x[:, :1])), weight, True)[2]


def _shrunk(sums: Moments, weight: Tensor, tied: bool) -> Moments:
    """Masses, means, and covariances that lean on the pooled one as far as their points are few."""
    mass, rows = sums[0].clamp_min(1e-300), 1 / float(weight.square().sum())
    mean = sums[1] / mass[:, None]
    own = sums[2] / mass[:, None, None] - mean.unsqueeze(2) * mean.unsqueeze(1)
    pooled, dim = torch.tensordot(mass, own, 1), mean.shape[1]
    pooled = pooled.lerp(pooled.diagonal().diag(), 1 / math.hypot(1, (rows / dim) ** 2))
    prior = 1.0 if tied or len(mass) == 1 else dim / (dim + rows * mass[:, None, None])
    ridge = (1e-9 * pooled.diagonal() + 1e-15 * pooled.trace() + 1e-30).diag()
    return mass, mean, own.lerp(pooled, prior) + ridge
