"""What a model of numbers starts from: a chart, and Gaussian mixtures in it."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from driftwork.core.dataset import Batch, Dataset
from driftwork.methods.generative.clusters import Fit, Sample, fit_clusters
from driftwork.methods.generative.transform import Chart, fit_chart
from driftwork.numerics.gaussians import log_normal


@dataclass(frozen=True)
class Start:
    """`marginal` knows the generated labels but not the conditions. It serves for guidance."""

    chart: Chart
    mixtures: Fit
    marginal: Fit | None = None

    def floor(self, x: Tensor, features: Tensor) -> Tensor:
        """A millionth of the model's mass is left to the mixture, and one to a plain Gaussian.

        A network can put a single unusual row millions of nats too low. No draw would show it.
        """
        z, change = self.chart.forward(x, features)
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
    chart = fit_chart(both[0], both[1], generator, len(data.shape) == 1, whiten, data.levels)
    rows, unseen = map(chart.apply, both)
    mixtures = fit_clusters(rows, unseen, generator, components, chart.root)
    if not guided:
        return Start(chart, mixtures)
    rows, unseen = (
        Sample(chart.forward(each.x, None)[0], each.features[:, data.told :], 0) for each in both
    )
    return Start(chart, mixtures, fit_clusters(rows, unseen, generator, components, chart.root))
