"""What a model of numbers starts from: a chart, and Gaussian mixtures in it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from driftwork.core.dataset import Batch, Dataset
from driftwork.methods.generative.clusters import MixtureFit, Sample, fit_clusters
from driftwork.methods.generative.transform import Transform, fit_transform
from driftwork.numerics.gaussians import log_normal


@dataclass(frozen=True)
class Start:
    """`marginal` knows the generated labels but not the conditions. It serves for guidance."""

    data_transform: Transform
    mixtures: MixtureFit
    marginal: MixtureFit | None = None

    def floor(self, x: Tensor, features: Tensor) -> Tensor:
        """A millionth of the model's mass is left to the mixture, and one to a plain Gaussian.

        A network can put a single unusual row millions of nats too low. No draw would show it.
        """
        z, change = self.data_transform.forward(x, features)
        mixed = self.mixtures.best.given(features).log_density(z).double()
        return log_normal(z).logaddexp(mixed) + change + math.log(1e-6)


def fit_start(
    data: Dataset,
    train: Batch,
    held_out: Batch,
    generator: torch.Generator,
    components: int,
    whiten: bool,
    guided: bool = False,
) -> Start:
    both = [
        Sample(b.x, b.context.features(data.levels).to(b.x), data.numbers)
        for b in (train, held_out)
    ]
    data_transform = fit_transform(
        both[0], both[1], generator, len(data.shape) == 1, whiten, data.levels
    )
    rows, unseen = map(data_transform.apply, both)
    mixtures = fit_clusters(rows, unseen, generator, components, data_transform.root)
    if not guided:
        return Start(data_transform, mixtures)
    rows, unseen = (
        Sample(data_transform.forward(each.x, None)[0], each.features[:, data.condition_dim :], 0)
        for each in both
    )
    return Start(
        data_transform,
        mixtures,
        fit_clusters(rows, unseen, generator, components, data_transform.root),
    )
