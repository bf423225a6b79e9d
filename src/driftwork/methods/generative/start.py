"""What a model of numbers starts from: a transform of the data, and Gaussian mixtures."""

import math
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

import torch
from pydantic import PlainValidator
from torch import Tensor, distributions

from driftwork.core.dataset import Batch, Dataset
from driftwork.core.errors import InputError
from driftwork.methods.generative.clusters import MixtureFit, Sample, fit_clusters
from driftwork.methods.generative.transform import OwnTransform, Transform, fit_transform
from driftwork.numerics.gaussians import log_normal


def _refuse(value: Any) -> None:
    raise ValueError("a run cannot store an object; give it to the model's constructor")


T = TypeVar("T")
# What a constructor takes and a config does not.
InPython = Annotated[T, PlainValidator(_refuse)]
DataTransform = Literal["auto", "none"] | InPython[distributions.Transform] | None
Law = InPython[distributions.Distribution] | None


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


def of_rows(law: Law, dim: int) -> Law:
    """A user's distribution of x₀: of one coordinate, for all alike, or of a whole flat row."""
    if law and (shape := (*law.batch_shape, *law.event_shape)) not in [(), (dim,)]:
        raise InputError(f"base draws the shape {shape}, and a row has {dim} values.")
    return distributions.Independent(law.expand([dim]), 1) if law and not law.event_shape else law


def fit_start(
    data: Dataset,
    both: list[Batch],
    generator: torch.Generator,
    components: int,
    choice: DataTransform,
    whiten: bool,
    guided: bool = False,
) -> Start:
    """From `both` the training rows and the held-out ones."""
    train, held_out = (
        Sample(b.x, b.context.features(data.levels).to(b.x), data.numbers) for b in both
    )
    stored = Transform.identity(train.x)
    if choice == "auto":
        vectors = len(data.shape) == 1
        stored = fit_transform(train, held_out, generator, vectors, whiten, data.levels)
    transform = OwnTransform(choice) if isinstance(choice, distributions.Transform) else stored

    def without_conditions(rows: Sample) -> Sample:
        return Sample(transform.forward(rows.x, None)[0], rows.features[:, data.condition_dim :], 0)

    mixtures = [
        fit_clusters(view(train), view(held_out), generator, components, transform.root)
        for view in ([transform.apply, without_conditions] if guided else [transform.apply])
    ]
    return Start(stored, *mixtures)
