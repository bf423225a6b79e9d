"""The simple models that a trained one must beat: a Gaussian, and independent tokens."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from driftwork.core.dataset import Batch, Dataset
from driftwork.methods.generative.clusters import Sample, fit_clusters

_VALUES = 2**24


def fit_baseline(data: Dataset, generator: torch.Generator) -> Callable[[Batch], Tensor]:
    """The Gaussian's mean is linear in the conditions and labels, and labels are independent.

    Its covariance is full, with the ridge that held-out rows prefer; above 2,048 dimensions it is
    the identity.
    """
    assert data.train and data.validation
    most = _VALUES // (data.dim + data.features)
    train, held_out = (rows.first(most, generator) for rows in (data.train, data.validation))
    labels = _independent(train.context.labels[:, data.given :], data.levels[data.given :])
    if data.vocabulary:
        tokens = _independent(train.x, (data.vocabulary,) * data.dim)
        return lambda rows: tokens(rows.x)

    def sample(rows: Batch) -> Sample:
        return Sample(rows.x.double(), rows.context.features(data.levels).double(), data.numbers)

    gaussian = fit_clusters(sample(train), sample(held_out), generator, 1).best
    return lambda rows: (
        gaussian.log_density(sample(rows)) + labels(rows.context.labels[:, data.given :])
    )


def _independent(codes: Tensor, levels: tuple[int, ...]) -> Callable[[Tensor], Tensor]:
    laws = [
        functional.normalize(column.bincount(minlength=size).double() + 0.5, 1, 0).log()
        for column, size in zip(codes.T, levels, strict=True)
    ]
    return lambda new: sum(
        (law[column] for law, column in zip(laws, new.T, strict=True)),
        new.new_zeros(len(new)).double(),
    )
