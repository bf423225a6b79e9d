"""Coordinates in which rows are easy to model: no long tails, uneven spreads or correlations."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor, distributions

from driftwork.core.options import MAX_DIM
from driftwork.methods.generative.clusters import Sample, fit_clusters
from driftwork.methods.generative.trend import Trend, fit_trend, standardised
from driftwork.numerics.covariance import validated_covariance

_ROWS = 2048
# The nats that a column must gain against a Gaussian before it is worth bending.
_WORTH = 0.03


@dataclass(frozen=True)
class Warp:
    """Johnson's S_U map, asinh((x - centre) / width), on `columns`, at unit scale again after it.

    It spans the identity, the logarithm and heavy tails on both sides, and takes every real number.
    """

    columns: Tensor
    centre: Tensor
    width: Tensor
    mean: Tensor
    std: Tensor

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The new points, and the logarithm of the Jacobian."""
        if not len(self.columns):
            return x, x.new_zeros(len(x))
        bent, change = self.by_column(x)
        return x.index_copy(1, self.columns, bent), change.sum(-1)

    def by_column(self, x: Tensor) -> tuple[Tensor, Tensor]:
        ratio = (x[:, self.columns] - self.centre) / self.width
        slope = torch.hypot(ratio, ratio.new_ones(())) * self.width * self.std
        return (ratio.asinh() - self.mean) / self.std, -slope.log()

    def inverse(self, z: Tensor) -> Tensor:
        if not len(self.columns):
            return z
        x = (z[:, self.columns] * self.std + self.mean).sinh() * self.width + self.centre
        return z.index_copy(1, self.columns, x)

    def only(self, kept: Tensor | slice) -> "Warp":
        return Warp(*(each[kept] for each in vars(self).values()))


@dataclass
class Transform:
    """A warp, a trend, and then the symmetric whitening, which moves points least.

    Tensors are float64. Rows that come without their features are not moved by the trend.
    """

    warp: Warp
    mean: Tensor
    root: Tensor | None
    inverse_root: Tensor | None
    log_determinant: float
    trend: Trend | None = None

    def forward(self, x: Tensor, features: Tensor | None) -> tuple[Tensor, Tensor]:
        """The points in these coordinates, and the logarithm of the Jacobian in float64."""
        z, change = self.warp.forward(x.double())
        if self.trend and features is not None:
            z, more = self.trend.forward(z, features)
            change = change + more
        z = z - self.mean if self.inverse_root is None else (z - self.mean) @ self.inverse_root
        return z.to(x), change + self.log_determinant

    def inverse(self, z: Tensor, features: Tensor, guidance: float | None = None) -> Tensor:
        """As `guidance` falls from 1 to 0, the trend fades with the conditions."""
        x = (z.double() if self.root is None else z.double() @ self.root) + self.mean
        if self.trend:
            x = x.lerp(self.trend.inverse(x, features), 1 if guidance is None else min(guidance, 1))
        return self.warp.inverse(x)

    @staticmethod
    def identity(like: Tensor) -> "Transform":
        none = like[:, :0].double()
        return Transform(_fit_warp(none), none.new_zeros(()), None, None, 0.0)

    def apply(self, rows: Sample) -> Sample:
        return replace(rows, x=self.forward(rows.x, rows.features)[0])


class OwnTransform(Transform):
    """A user's bijection from flat rows to the model's coordinates. It is not stored."""

    def __init__(self, bijection: distributions.Transform) -> None:
        self.bijection, self.root = bijection, None

    def forward(self, x: Tensor, features: Tensor | None) -> tuple[Tensor, Tensor]:
        change = self.bijection.log_abs_det_jacobian(x, z := self.bijection(x))
        return z, change.reshape(len(x), -1).sum(-1).double()

    def inverse(self, z: Tensor, features: Tensor, guidance: float | None = None) -> Tensor:
        return self.bijection.inv(z).double()


def fit_transform(
    train: Sample,
    held_out: Sample,
    generator: torch.Generator,
    bend: bool,
    whiten: bool,
    levels: Sequence[int] = (),
) -> Transform:
    """A warp or a trend can spoil linear relations, so a small mixture is tried with each."""
    small = train.x.shape[1] <= MAX_DIM
    bend, whiten = bend and small, whiten and small
    whole = _fit_warp(train.x[:_ROWS, : None if bend else 0].double())
    if len(whole.columns) and train.features.shape[1]:
        whole = _still_needed(whole, train[:_ROWS], levels)
    unbent = whole.only(slice(0))

    def transforms_with(warp: Warp) -> list[Transform]:
        """Without a trend and, if the rows show one, with it."""
        plain = replace(Transform.identity(train.x), warp=warp)
        trend = fit_trend(plain.apply(train), levels) if bend else None
        candidates = [plain, replace(plain, trend=trend)] if trend else [plain]
        return [_whitened(each, train, held_out, whiten) for each in candidates]

    def fit(transform: Transform) -> Tensor:
        unseen = held_out[:_ROWS]
        z, change = transform.forward(unseen.x, unseen.features)
        unseen = replace(unseen, x=z)
        mixture = fit_clusters(transform.apply(train[:_ROWS]), unseen, generator, 12).best
        return mixture.log_density(unseen) + change

    def judged(candidates: list[Transform]) -> tuple[float, Transform]:
        values, kept = [*map(fit, candidates)], 0
        if len(candidates) > 1:
            # Training rows have shown the trend. The few others can only speak clearly against it.
            gain = values[1] - values[0]
            kept = int(gain.mean() + 1.5 * gain.std() / math.sqrt(len(gain)) > 0)
        return float(values[kept].mean().nan_to_num(-torch.inf)), candidates[kept]

    options = [*map(transforms_with, [unbent, whole] if len(whole.columns) else [unbent])]
    if sum(map(len, options)) == 1:
        return options[0][0]
    return max(map(judged, options), key=lambda each: each[0])[1]


def _still_needed(warp: Warp, rows: Sample, levels: Sequence[int]) -> Warp:
    """Uneven spreads look like long tails, and a warp would give real ones to the widest group."""
    plain = replace(rows, x=rows.x.double())
    if (trend := fit_trend(plain, levels)) is None:
        return warp
    bent = replace(rows, x=warp.forward(plain.x)[0])
    before, wide = standardised(plain, trend)
    after, narrow = standardised(bent, fit_trend(bent, levels))
    # Each column is judged given the others, since related ones gain from being bent alike.
    n, d = after.shape
    precision = (after.T @ after / n + d / n**2 * torch.eye(d).to(after)).inverse()
    slopes = precision @ (shared := after.T @ before / n)
    left = 1 - (slopes * shared).sum(0) + slopes.diagonal().square() / precision.diagonal()
    gain = wide - narrow + (left * precision.diagonal()).log() / 2
    return warp.only(gain[warp.columns] + warp.by_column(plain.x)[1].mean(0) > 0)


def _whitened(transform: Transform, train: Sample, held_out: Sample, whiten: bool) -> Transform:
    z, unseen = (transform.forward(each.x.double(), each.features)[0] for each in (train, held_out))
    mean = z.mean(0)
    if not whiten:
        return replace(transform, mean=mean)
    variance, axes = validated_covariance(z - mean, unseen - mean)
    root, inverse_root = (axes.T * variance**power @ axes for power in (0.5, -0.5))
    change = -float(variance.log().sum()) / 2
    return Transform(transform.warp, mean, root, inverse_root, change, transform.trend)


def _fit_warp(x: Tensor) -> Warp:
    """For each column, the warp from a grid under which a Gaussian fits it best."""
    if not x.shape[1]:
        return Warp(x.new_zeros(0, dtype=torch.long), *x.new_zeros(4, 0))
    marks = x.quantile(x.new_tensor([0, 0.1, 0.5, 0.9, 1]), 0)
    spread = (marks[3] - marks[1]).clamp_min(1e-9) / 2.5
    beyond = [marks[end] + side * spread for end, side in [(0, -0.2), (0, -1), (4, 0.2), (4, 1)]]
    best, centre, width = torch.full_like(spread, _WORTH), marks[2], torch.zeros_like(spread)
    for middle in [*marks, *beyond]:
        for share in (0.03, 0.1, 0.3, 1.0):
            ratio = (x - middle) / (share * spread)
            slope = (1 + ratio.square()).log().mean(0) / 2 + (share * spread).log()
            gain = (x.std(0) / ratio.asinh().std(0)).log() - slope
            centre = torch.where(gain > best, middle, centre)
            width, best = torch.where(gain > best, share * spread, width), best.fmax(gain)
    bent = ((x - centre) / width).asinh()
    columns = torch.arange(x.shape[1], device=x.device)
    return Warp(columns, centre, width, bent.mean(0), bent.std(0)).only(width > 0)
