"""How each column's mean and spread follow the context: a sparse regression for both.

A mixture needs whole new components to bend a mean or to change a spread, and a few hundred rows
cannot pay for those. Here each costs a few numbers.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from driftwork.methods.generative.clusters import Sample

_ROWS, _MOST_TERMS, _ROWS_A_TERM, _MOST_COLUMNS = 16_384, 320, 10, 24
# Quantiles at which a line may bend, from coarse to fine.
_BENDS = [[k / 2**level for k in range(1, 2**level, 2)] for level in range(1, 9)]
# A rare label leans on the common spread as if that were this many rows.
_PRIOR_ROWS = 3.0
# Just enough to tell apart terms that repeat each other, as indicators repeat the constant.
_RIDGE = 1e-6


@dataclass(frozen=True)
class Terms:
    """A constant, the features, hinges at `knots (b, m)`, and products of `pairs (2, p)`."""

    knots: Tensor
    pairs: Tensor

    def __call__(self, features: Tensor) -> Tensor:
        features = features.double()
        hinges = (features[:, None, : self.knots.shape[1]] - self.knots).relu().mT.flatten(1)
        products = features[:, self.pairs[0]] * features[:, self.pairs[1]]
        return torch.cat([features.new_ones(features.shape[0], 1), features, hinges, products], 1)


@dataclass(frozen=True)
class Trend:
    """x -> line + (x - mean) / scale, which leaves a linear mean and an even spread.

    Attributes:
        weights: `(3, terms, d)`: of the line, the mean and the logarithm of the scale.
        limits: `(2, d)`: the range of that logarithm in training, to which it is held.
    """

    terms: Terms
    weights: Tensor
    limits: Tensor

    def forward(self, x: Tensor, features: Tensor) -> tuple[Tensor, Tensor]:
        """The new points, and the logarithm of the Jacobian."""
        line, mean, log_scale = self.at(features)
        return line + (x - mean) / log_scale.exp(), -log_scale.sum(-1)

    def inverse(self, z: Tensor, features: Tensor) -> Tensor:
        line, mean, log_scale = self.at(features)
        return mean + (z - line) * log_scale.exp()

    def at(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        line, mean, log_scale = self.terms(features) @ self.weights
        return line, mean, log_scale.clamp(*self.limits)


def fit_trend(rows: Sample, levels: Sequence[int]) -> Trend | None:
    """None if the rows show no more than a linear mean."""
    x, features, m = rows.x[:_ROWS].double(), rows.features[:_ROWS], rows.numbers
    linear = 1 + features.shape[1]
    room = min(_MOST_TERMS, len(x) // _ROWS_A_TERM) - linear
    if linear == 1 or room < 0:
        return None
    pairs = _interactions(x, features, m, levels, room // 2 if m else room)
    room -= sum(each.shape[1] for each in pairs)
    bends = [each for each in _BENDS if m and m * (2 * len(each) - 1) <= room]
    marks = [int(q * len(x)) for each in bends for q in each]
    knots = features[:, :m].double().sort(0).values[marks]
    terms = Terms(knots, torch.cat([features.new_zeros(2, 0, dtype=torch.long), *pairs], 1))
    # The sizes of the runs of terms that are kept or dropped together.
    blocks = [1, *[1] * m, *levels, *[len(each) for each in bends] * m]
    design, blocks = terms(features), blocks + [each.shape[1] for each in pairs]

    fit = _Regression(design, blocks, _RIDGE)
    found = fit.project(x)
    is_linear = torch.arange(len(found), device=x.device).unsqueeze(-1) < linear
    residual = (x - design @ fit.weights(found)) / (1 - len(found) / len(x)) ** 0.5
    bent = fit.signal(found, residual) * ~is_linear
    line, mean = (fit.weights(found * each) for each in (is_linear, is_linear + bent))

    log_scale = _fit_log_scale((x - design @ mean).abs(), _Regression(design, blocks, _PRIOR_ROWS))
    if not (bent.any() or log_scale.any()):
        return None
    limits = torch.stack((design @ log_scale).aminmax(dim=0))
    return Trend(terms, torch.stack([line, mean, log_scale]), limits)


def standardised(rows: Sample, trend: Trend | None) -> tuple[Tensor, Tensor]:
    """Residuals at unit scale about the trend, or else a line, and the mean log of their scale."""
    if trend is None:
        mean, log_scale = _line(rows.x, rows.features), torch.zeros_like(rows.x)
    else:
        _, mean, log_scale = trend.at(rows.features)
    residual = (rows.x - mean) / log_scale.exp()
    size = residual.square().mean(0).sqrt().clamp_min(1e-12)
    return residual / size, size.log() + log_scale.mean(0)


def _line(x: Tensor, features: Tensor) -> Tensor:
    design = pad(features.double(), (1, 0), value=1.0)
    fit = _Regression(design, [design.shape[1]], _RIDGE)
    return design @ fit.weights(fit.project(x))


def _interactions(
    x: Tensor, features: Tensor, numbers: int, levels: Sequence[int], room: int
) -> list[Tensor]:
    """The products of two columns' features, the most telling first, while there is `room`."""
    own = torch.arange(features.shape[1], device=x.device).split([*[1] * numbers, *levels])
    # A label's first level is what the others leave.
    columns = [*own[:numbers], *(each[1:] for each in own[numbers:] if len(each) > 1)]
    residual = normalize(x - _line(x, features), dim=0).float()
    centred, scored = (features - features.mean(0)).float(), []
    for first, second in combinations(columns[:_MOST_COLUMNS], 2):
        if len(first) * len(second) <= room:
            pair = torch.cartesian_prod(first, second).T
            terms = normalize(centred[:, pair[0]] * centred[:, pair[1]], dim=0)
            size = len(x) * (terms.T @ residual).square().sum(0).max()
            scored.append((float(size - pair.shape[1]) / pair.shape[1] ** 0.5, pair))
    chosen = []
    for _, pair in sorted(scored, key=lambda each: -each[0]):
        if pair.shape[1] <= room:
            chosen.append(pair)
            room -= pair.shape[1]
    return chosen


class _Regression:
    """Ridge regression, in a basis where each block is orthogonal to those before it."""

    def __init__(self, design: Tensor, blocks: list[int], ridge: float) -> None:
        penalty = ridge * torch.eye(design.shape[1]).to(design)
        penalty[0, 0] = 0
        self.design, self.root = design, torch.linalg.cholesky(design.T @ design + penalty)
        self.basis = torch.linalg.solve_triangular(self.root, design.T, upper=False)
        sizes = torch.tensor(blocks, device=design.device)
        self.members = torch.eye(len(blocks)).to(design).repeat_interleave(sizes, 1)

    def project(self, y: Tensor) -> Tensor:
        return self.basis @ y

    def weights(self, projected: Tensor) -> Tensor:
        return torch.linalg.solve_triangular(self.root.T, projected, upper=True)

    def signal(self, projected: Tensor, residual: Tensor) -> Tensor:
        """The James-Stein share of each block, or 0 if chance could have made it, in any column."""
        noise = self.basis.square() @ residual.square()
        # A term's few rows may have small residuals by chance, and a repeated term has no rows.
        length = self.basis.square().sum(1, True).clamp_min(0.01)
        noise = noise.maximum(length * residual.square().mean(0))
        size, expected = self.members @ projected.square(), self.members @ noise + 1e-300
        count, rarity = self.members.sum(1, True), 1 + math.log(size.numel())
        # Laurent and Massart's bound on a chi-squared.
        clear = size > expected * (1 + 2 * (rarity / count).sqrt() + 2 * rarity / count)
        return self.members.T @ torch.where(clear, 1 - expected / size, 0.0)


def _fit_log_scale(size: Tensor, fit: _Regression) -> Tensor:
    """Fisher scoring for E size = exp(design @ weights), scaled to keep the mean square."""
    size = size / size.mean(0).clamp_min(1e-300)
    weights = size.new_zeros(fit.design.shape[1], size.shape[1])
    for _ in range(8):
        now = fit.design @ weights
        # Capped, so that one wild row sets no spread.
        step = (size / now.exp() - 1).clamp_max(4)
        found = fit.project(now + step)
        share = fit.signal(found, step)
        share[0] = 1
        weights = fit.weights(found * share)
    weights[0] -= (2 * fit.design @ weights).exp().mean(0).log() / 2
    return weights * share[1:].any(0)
