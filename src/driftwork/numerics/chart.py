"""Coordinates in which rows are easy to model: long tails drawn in, and correlations removed."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from driftwork.core.options import MAX_DIM
from driftwork.numerics.clusters import Sample, fit_clusters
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
        ratio = (x[:, self.columns] - self.centre) / self.width
        slope = torch.hypot(ratio, ratio.new_ones(())) * self.width * self.std
        bent = (ratio.asinh() - self.mean) / self.std
        return x.index_copy(1, self.columns, bent), -slope.log().sum(-1)

    def inverse(self, z: Tensor) -> Tensor:
        x = (z[:, self.columns] * self.std + self.mean).sinh() * self.width + self.centre
        return z.index_copy(1, self.columns, x)

    def only(self, kept: Tensor | slice) -> "Warp":
        return Warp(*(each[kept] for each in vars(self).values()))


@dataclass(frozen=True)
class Chart:
    """A warp, and then the symmetric whitening, which moves points least. Tensors are float64."""

    warp: Warp
    mean: Tensor
    root: Tensor | None
    inverse_root: Tensor | None
    log_determinant: float

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The points in this chart, and the logarithm of the Jacobian in float64."""
        z, change = self.warp.forward(x.double())
        z = z - self.mean if self.inverse_root is None else (z - self.mean) @ self.inverse_root
        return z.to(x), change + self.log_determinant

    def inverse(self, z: Tensor) -> Tensor:
        x = z.double() if self.root is None else z.double() @ self.root
        return self.warp.inverse(x + self.mean)

    def apply(self, rows: Sample) -> Sample:
        return replace(rows, x=self.forward(rows.x)[0])


def fit_chart(
    train: Sample, held_out: Sample, generator: torch.Generator, bend: bool, whiten: bool
) -> Chart:
    """A warp spoils linear relations, so it is kept only if a small mixture fits better for it."""
    d = train.x.shape[1]
    warp = _fit_warp(train.x[:_ROWS, : d if bend and d <= MAX_DIM else 0].double())
    plain = _whitened(warp.only(slice(0)), train.x, held_out.x, whiten and d <= MAX_DIM)
    if not len(warp.columns):
        return plain

    def fit(chart: Chart) -> float:
        rows, unseen = train[:_ROWS], held_out[:_ROWS]
        mixture = fit_clusters(chart.apply(rows), chart.apply(unseen), generator, 12).best
        value = mixture.log_density(chart.apply(unseen)) + chart.forward(unseen.x)[1]
        return float(value.mean().nan_to_num(-torch.inf))

    return max([plain, _whitened(warp, train.x, held_out.x, whiten)], key=fit)


def _whitened(warp: Warp, x: Tensor, held_out: Tensor, whiten: bool) -> Chart:
    z = warp.forward(x.double())[0]
    mean = z.mean(0)
    if not whiten:
        return Chart(warp, mean, None, None, 0.0)
    variance, axes = validated_covariance(z - mean, warp.forward(held_out.double())[0] - mean)
    root, inverse_root = (axes.T * variance**power @ axes for power in (0.5, -0.5))
    return Chart(warp, mean, root, inverse_root, -float(variance.log().sum()) / 2)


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
