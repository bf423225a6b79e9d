"""A mixture of linear regressions, fitted by EM, with its size chosen on held-out rows."""

import math
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from driftwork.core.options import MAX_DIM
from driftwork.devices.threads import one_thread
from driftwork.numerics.covariance import validated_covariance
from driftwork.numerics.gaussians import Gaussians, shares
from driftwork.numerics.memberships import divided, k_means, merged

_SIZES = (2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64)
# The most multiplications for each row: beyond it the mixture would cost more than a network.
_BUDGET = 2**17
_ROUNDS, _EACH_ROUND = 6, 6
# Below one overlap the components stand apart; above the other they are tiling a smooth shape.
_APART, _TILING = 0.005, 0.15
# LAPACK starts its threads for smaller matrices too, and gains nothing.
_LEAST_FOR_THREADS = 64


@dataclass(frozen=True)
class Sample:
    """Rows `x (n, d)` and their `features (n, f)`: first `numbers` numbers, then indicators."""

    x: Tensor
    features: Tensor
    numbers: int

    def __getitem__(self, rows: slice) -> "Sample":
        return replace(self, x=self.x[rows], features=self.features[rows])


@dataclass(frozen=True)
class Clusters:
    """p(x | features). Each component has its own slopes on the numbers, and all share `shift`.

    Attributes:
        shift: `(f, d)`.
        gate: `(k, 1 + f + m)`: log-weights, linear in the features and the numbers' squares.
        slopes: `(k, d, 1 + m)`: the mean in the component's axes, linear in the numbers.
    """

    shift: Tensor
    gate: Tensor
    slopes: Tensor
    variance: Tensor
    axes: Tensor | None

    @staticmethod
    def standard(like: Sample) -> "Clusters":
        x, f, m = like.x, like.features.shape[1], like.numbers
        zeros, d = x.new_zeros, x.shape[1]
        return Clusters(
            zeros(f, d), zeros(1, 1 + f + m), zeros(1, d, 1 + m), zeros(1, d, 1) + 1, None
        )

    def given(self, features: Tensor) -> Gaussians:
        if not len(self.shift):
            return Gaussians(self.gate.log_softmax(0), self.slopes, self.variance, self.axes)
        numbers = features[:, : self.slopes.shape[-1] - 1]
        shift = self.shift.T if self.axes is None else self.axes @ self.shift.T
        mean = self.slopes @ _with_ones(numbers).T + shift @ features.T
        logit = self.gate @ _with_ones(features, numbers.square()).T
        return Gaussians(logit.log_softmax(0), mean, self.variance, self.axes)

    def log_density(self, rows: Sample) -> Tensor:
        return self.given(rows.features).log_density(rows.x)

    def shares(self, rows: Sample) -> Tensor:
        return shares(self.given(rows.features).log_joint(rows.x))

    def overlap(self, rows: Sample) -> float:
        """The mean entropy of a row's component."""
        share = self.shares(rows)
        return float(-(share * share.log()).sum(0).mean())

    def pooled(self, rows: Sample) -> Tensor:
        """The mean covariance of the rows' components, in float64."""
        assert self.axes is not None
        axes, weight = self.axes.double(), self.shares(rows).mean(-1).double()
        return (axes.mT @ (weight[:, None, None] * self.variance * axes)).sum(0)

    @property
    def size(self) -> int:
        return len(self.gate)

    def width(self, share: float) -> float:
        """The standard deviation that this share of the components' axes fall below."""
        return float(self.variance.flatten().quantile(share, interpolation="lower").sqrt())


@dataclass(frozen=True)
class MixtureFit:
    """The `best` mixture, and the best one whose components stand `apart`.

    Only the second has found clusters. Components that overlap are tiling some smooth shape, and
    their seams would be harder for a network to undo than the shape is to learn.
    """

    best: Clusters
    apart: Clusters
    differ: bool


def fit_clusters(
    train: Sample,
    held_out: Sample,
    generator: torch.Generator,
    most: int,
    root: Tensor | None = None,
) -> MixtureFit:
    """Mixtures of at most `most` components; with none, the standard normal.

    `root (d, d)` undoes the rows' whitening, if they had one.
    """
    best, d = Clusters.standard(train), train.x.shape[1]
    if d > MAX_DIM or not most:
        return MixtureFit(best, best, False)
    design = _with_ones(train.features).double()
    ridge = torch.eye(design.shape[1]).to(design)
    ridge[0, 0], ridge[1 : 1 + train.numbers] = 0, ridge[1 : 1 + train.numbers] * 1e-4
    solution = torch.linalg.solve(design.T @ design + ridge / 10, design.T @ train.x.double())
    origin, shift = solution[0].to(train.x), solution[1:].to(train.x)
    rest, unseen = (replace(s, x=s.x - s.features @ shift) for s in (train, held_out))
    variance, axes = validated_covariance(rest.x - origin, unseen.x - origin)
    slopes = best.slopes.clone()
    slopes[0, :, 0] = axes @ origin
    best = Clusters(best.shift, best.gate, slopes, variance.view(1, d, 1), axes.unsqueeze(0))
    fit = _grow(best, rest, unseen, most, generator, root)
    best = _sharpened(replace(fit.best, shift=shift), train, held_out)
    apart = _sharpened(replace(fit.apart, shift=shift), train, held_out) if fit.differ else best
    return MixtureFit(best, apart, fit.differ)


def _sharpened(mixture: Clusters, train: Sample, held_out: Sample) -> Clusters:
    """The gate takes numbers to be Gaussian, and so blurs a threshold at which rows switch."""
    if mixture.size == 1 or not train.numbers:
        return mixture
    options = [replace(mixture, gate=mixture.gate * 2 ** (k / 2)) for k in range(9)]
    rows = train[:4096], held_out[:4096]
    return max(options, key=lambda each: sum(float(each.log_density(r).sum()) for r in rows))


def _grow(
    best: Clusters,
    train: Sample,
    held_out: Sample,
    most: int,
    generator: torch.Generator,
    root: Tensor | None,
) -> MixtureFit:
    """Try more and more components, and then merge those that held-out rows can do without."""
    (n, d), whole = train.x.shape, best.pooled(held_out)
    apart, score, overlap, misses = best, best.log_density(held_out), 0.0, 0
    for k in _SIZES:
        tiling = overlap > _TILING and k * d > 256
        if k > most or k * d * d > _BUDGET or 10 * k > n or misses == 3 or tiling:
            break
        # Whitening squeezes clusters together. The spread within them so far is a better measure.
        rows, scale = train[: max(4096, 60 * k * d)], torch.linalg.cholesky(best.pooled(held_out))
        points = torch.linalg.solve_triangular(scale, rows.x.double().T, upper=False).T.to(rows.x)
        starts = [k_means(torch.cat([points, rows.features], 1), k, generator)]
        if root is not None and d >= 10 and len(rows.x) < 20 * k * d:
            # With few rows for so many columns, clusters show only at the columns' own scales.
            starts.append(k_means(rows.x @ root.to(rows.x), k, generator))
        if best.size > 1 and overlap < _TILING:
            starts.append(divided(best.shares(rows), points, k))
        fits = [_expect_and_maximise(rows, held_out, each, whole, _EACH_ROUND) for each in starts]
        fitted, tried = max(fits, key=lambda each: float(each[1].mean()))
        gain = tried - score
        better = gain.mean() > 0.002 + 0.5 * gain.std() / math.sqrt(len(gain))
        misses = 0 if better else misses + 1
        if better:
            best, score, overlap = fitted, tried, fitted.overlap(held_out)
            apart = best if overlap < _APART else apart
    if best.size == 1:
        return MixtureFit(best, best, False)

    rows, start = train[: 2**23 // (best.size * d)], best
    best, score = _expect_and_maximise(rows, held_out, best.shares(rows), whole, 2)
    top = score.mean()
    while best.size > 2:
        fitted, tried = _expect_and_maximise(rows, held_out, merged(best.shares(rows)), whole, 2)
        if tried.mean() < top - 0.003:
            break
        best, top = fitted, max(top, tried.mean())
    apart = best if apart is start or best.overlap(held_out) < _APART else apart
    return MixtureFit(best, apart, best is not apart)


def _expect_and_maximise(
    train: Sample, held_out: Sample, share: Tensor, whole: Tensor, each_round: int
) -> tuple[Clusters, Tensor]:
    """From memberships `(k, n)` to a mixture, and its log-density at the held-out rows."""
    prior, last = float(len(whole)), -math.inf
    for _ in range(_ROUNDS):
        for _ in range(each_round):
            moments = _Moments(train, share[share.sum(-1) > 2], whole)
            share = moments.mixture(prior).shares(train)
        # How far each covariance leans on the pooled one is also left to the held-out rows.
        options = {
            each: moments.mixture(each) for each in (prior / 1e4, prior / 8, prior, prior * 8)
        }
        scores = {each: mixture.log_density(held_out) for each, mixture in options.items()}
        prior = max(scores, key=lambda each: float(scores[each].mean()))
        if (now := float(scores[prior].mean())) < last + 0.002:
            break
        last = now
    return options[prior], scores[prior]


class _Moments:
    """What the M step needs of rows that are shared `(k, n)` among the components."""

    def __init__(self, rows: Sample, share: Tensor, whole: Tensor) -> None:
        x, m, d = rows.x, rows.numbers, len(whole)
        self.count = share.sum(-1, keepdim=True)
        mean = share @ rows.features / self.count
        numbers = rows.features[:, :m].T - mean[:, :m, None]
        weighted = numbers * share.unsqueeze(1)
        gram = weighted @ numbers.mT
        centre = (share @ x / self.count).unsqueeze(-1)
        slope = torch.linalg.solve(gram + 1e-2 * torch.eye(m).to(x), weighted @ x).mT
        residual = x.T - centre - slope @ numbers if m else x.T.contiguous() - centre
        self.slopes = torch.cat([centre - slope @ mean[:, :m, None], slope], -1)
        weighed = (residual * share.sqrt().unsqueeze(1)).double()
        self.scatter = weighed @ weighed.mT
        # The whole's covariance keeps the pooled one of full rank, and counts little otherwise.
        weight = min((2 * (d + len(share) * (1 + m)) / len(x)) ** 6 + 1e-11, 1)
        self.pooled = torch.lerp(self.scatter.sum(0) / len(x), whole.double(), weight)

        # The gate is Bayes' rule for features that are independent within a component.
        spread = gram.diagonal(dim1=1, dim2=2) / self.count + 1e-3
        frequency = (mean[:, m:] * self.count + 0.01) / (self.count + 0.02)
        middle = mean[:, :m]
        constant = self.count.log() - (middle.square() / spread + spread.log()).sum(-1, True) / 2
        self.gate = torch.cat([constant, middle / spread, frequency.log(), -0.5 / spread], -1)

    def mixture(self, prior: float) -> Clusters:
        """The mixture whose covariances count the pooled one as `prior` more rows."""
        covariance = (self.scatter + prior * self.pooled) / (self.count.unsqueeze(-1) + prior)
        with one_thread(covariance.shape[-1] < _LEAST_FOR_THREADS):
            variance, vectors = (each.to(self.gate) for each in torch.linalg.eigh(covariance))
        axes, (_, d, terms) = vectors.mT.contiguous(), self.slopes.shape
        shift = axes.new_zeros(self.gate.shape[1] - terms, d)
        return Clusters(
            shift, self.gate, axes @ self.slopes, variance.clamp_min(1e-10)[..., None], axes
        )


def _with_ones(*columns: Tensor) -> Tensor:
    return torch.cat([columns[0].new_ones(columns[0].shape[0], 1), *columns], 1)
