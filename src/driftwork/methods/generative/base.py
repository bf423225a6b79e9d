"""What all generative models share: p(row) = p(conditions) p(labels | conditions) p(x | both)."""

import contextlib
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, distributions, nn

from driftwork.core.dataset import Batch, Context, Dataset
from driftwork.core.errors import InputError
from driftwork.core.method import SILENT, Learner, Monitor
from driftwork.core.options import Count, NonNegative
from driftwork.core.random import draw_from, normal, stream
from driftwork.core.state import Stored
from driftwork.devices.memory import require_memory
from driftwork.methods.generative.denoising import SolverName
from driftwork.methods.generative.labels import LabelChain, fit_labels
from driftwork.methods.generative.start import DataTransform, Law, Start
from driftwork.methods.generative.transform import OwnTransform
from driftwork.nn.selection import Selection

_FITTED_ROWS, _FITTED_VALUES = 50_000, 2**24
# The least gain, in one dimension, that is worth training on for.
_NATS = 0.007


@dataclass(frozen=True, kw_only=True)
class Sampling:
    """How to draw. None leaves a choice to the model."""

    solver: SolverName | None = None
    solver_steps: Count | None = None
    guidance: NonNegative | None = None


@dataclass(frozen=True, kw_only=True)
class Scoring:
    """How an ODE's divergence is found: exactly, or from `probes` random directions."""

    likelihood: Literal["exact", "hutchinson"] | None = None
    probes: Count | None = None


@dataclass(frozen=True)
class Preparation:
    """All that is found before training. `conditions` are those of some training rows."""

    conditions: Context
    labels: LabelChain
    start: Start | None


class Generative(Learner):
    """A subclass models p(x | context), with one network.

    A subclass of a model may override `loss` alone. It takes rows from `batch`, trains `network`,
    and returns its loss with `curves()`. Averaging and early stopping go on as before.

    Attributes:
        options: The fields of `Sampling` and `Scoring` that it takes.
        noise_size: How many standard normals make one x.
        exact: Its log-density is exact; False if it is a lower bound, None if there is none.
    """

    takes_tokens = False
    options: tuple[str, ...] = ()
    exact: bool | None = True
    noise_size: int
    found: Stored[Preparation]
    like: Tensor
    components = 0
    base: Law = None
    data_transform: DataTransform = None
    _given: Batch | None = None

    def __init__(
        self,
        data: Dataset,
        network: nn.Module,
        batch_size: int,
        lr: float,
        patience: int | None,
        tolerance: float | None = None,
    ) -> None:
        super().__init__()
        weights = [each for each in network.parameters() if each.ndim > 1]
        require_memory(8 * batch_size * (data.dim + sum(map(len, weights))), "model.batch_size")
        self.data, self.network, self.batch_size = data, network, batch_size
        self.lr = lr
        self.selection = Selection(network, patience, tolerance or _NATS * data.dim**0.5)
        self.chunk = max(32, min(2048, 2**14 // data.dim))
        self.register_buffer("like", torch.zeros(()), persistent=False)

    @abstractmethod
    def review(self, network: nn.Module | None, generator: torch.Generator) -> Tensor:
        """Fit on held-out rows how far to rely on `network`, if that is a choice, and score it.

        Returns the losses `(2, n)` under the model and under its network alone, in nats where they
        can be. None stands for the untrained model.
        """

    @abstractmethod
    def transform(
        self, noise: Tensor, context: Context, how: Sampling, generator: torch.Generator
    ) -> Tensor:
        """Rows x from standard normals `(n, noise_size)`."""

    def conditional_log_density(
        self, rows: Batch, how: Scoring, generator: torch.Generator
    ) -> Tensor:
        """log p(x | context). A model whose `exact` is None has none, and is never asked."""
        raise NotImplementedError

    def estimates(self, how: Scoring) -> bool:
        """Whether the log-density is Hutchinson's noisy estimate."""
        return False

    def is_random(self, how: Sampling) -> bool:
        """Whether `transform` draws noise beyond what it is given."""
        return self.base is not None

    def find_start(self, both: list[Batch], generator: torch.Generator) -> Start | None:
        return None

    @property
    def start(self) -> Start:
        assert self.found.start
        if isinstance(self.data_transform, distributions.Transform):
            return replace(self.found.start, data_transform=OwnTransform(self.data_transform))
        return self.found.start

    @property
    def trained(self) -> nn.Module | None:
        """The network to use; None if it has not improved on the start."""
        record = self.selection.record
        return self.selection.kept if record.best_step or record.pretrained else None

    @property
    def converged(self) -> bool:
        return self.selection.record.stopped

    @property
    def latent_size(self) -> int:
        """How many standard normals make one whole row."""
        return 1 + len(self.data.levels) - self.data.given + self.noise_size

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        self.found = self._preparation(generator, monitor)
        self.selection.begin(self.check(None))

    def start_from(
        self,
        state: dict[str, Any],
        same_problem: bool,
        generator: torch.Generator,
        monitor: Monitor = SILENT,
    ) -> None:
        """In place of `prepare`: begin as the model whose state dict this is, to fine-tune it.

        Its transform and mixtures stay, since its weights were fitted to them. Other rows get their
        own conditions and labels' law. Early stopping starts again, with that model to beat.
        """
        self.load_state_dict(state)
        if self.exact and (start := self.found.start):
            fitted, size = bool(start.data_transform.mean.ndim), start.mixtures.best.size
            if fitted != (self.data_transform == "auto") or size > max(self.components, 1):
                raise InputError(
                    "Fine-tuning keeps the other model's transform and mixture, so it needs the "
                    "same model.transform, model.components and model.coupling."
                )
        pretrained = self.trained is not None
        self.selection.rewind(self.network)
        if hasattr(self.network, "blend_weight"):
            self.network.get_buffer("blend_weight").fill_(1)
        if not same_problem:
            self.found = self._preparation(generator, monitor, self.found.start)
        self.selection.begin(self.check(self.selection.best if pretrained else None), pretrained)

    def _preparation(
        self, generator: torch.Generator, monitor: Monitor, start: Start | None = None
    ) -> Preparation:
        data = self.data
        if not (data.train and data.validation):
            raise InputError(
                "Training needs held-out rows too: give the Trainer a second DataLoader, "
                "or use Dataset.of(x)."
            )
        monitor.show("fitting a starting point", 0.0)
        both = [rows.first(self._fitted_rows, generator) for rows in (data.train, data.validation)]
        context = both[0].context[: None if data.conditional else 1]
        conditions = Context(context.labels[:, : data.given].clone(), context.numbers.clone())
        # The labels' law needs no rows to stop by, so it learns from those too.
        labels = fit_labels(Batch.join(both).context, data.levels, data.given)
        return Preparation(conditions, labels, start or self.find_start(both, generator))

    def _refits_blend(self, network: nn.Module | None) -> bool:
        """Only for a new average, and only where there is a fitted mixture to blend it with."""
        selection = self.selection
        return bool(network is selection.average and selection.patience and self.components)

    def batch(self, generator: torch.Generator) -> Batch:
        """Fresh training rows, or those that a `DataLoader` has given."""
        if self._given is not None:
            return self._given
        assert self.data.train
        return self.data.train.draw(self.batch_size, generator)

    def loss_on(self, batch: Any, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        # Through `batch`, so that a subclass need override nothing but `loss`.
        self._given = self.data.batch_of(batch, self.like)
        try:
            return self.loss(generator)
        finally:
            self._given = None

    @contextlib.contextmanager
    def reading(
        self, train: Iterable[Any] | None, validation: Iterable[Any] | None
    ) -> Iterator[None]:
        data = self.data
        rows = [
            own if loader is None else data.rows_of(loader, self._fitted_rows, self.like)
            for loader, own in ((train, data.train), (validation, data.validation))
        ]
        self.data = replace(data, train=rows[0], validation=rows[1])
        try:
            yield
        finally:
            self.data = data

    def curves(self) -> dict[str, Tensor]:
        return {"held_out_loss": self.like.new_full((), self.selection.record.latest)}

    def on_step(self, step: int) -> None:
        self.selection.update(self.network, step, self.check)

    def held_out(self, generator: torch.Generator) -> Batch:
        assert self.data.validation
        return self.data.validation.first(max(2 * self.chunk, 512), generator)

    @torch.no_grad()
    def check(self, network: nn.Module | None) -> Tensor:
        """A review on the same noise every time, so that checks differ by the weights alone."""
        return self.review(network, stream(0, "held out", device=self.like.device))

    def contexts(self, latent: Tensor, wanted: Context | None = None) -> Context:
        """Conditions and labels. `wanted` is rows to pick from, or one with -1 or NaN if open."""
        pool = self._conditions(wanted)
        pick = (torch.special.ndtr(latent[:, 0].double()) * len(pool)).long()
        return self.found.labels.extend(pool[pick.clamp_max(len(pool) - 1)], latent[:, 1:])

    @torch.no_grad()
    def generate(
        self, latent: Tensor, wanted: Context | None, how: Sampling, generator: torch.Generator
    ) -> Batch:
        """Rows from standard normals `(n, latent_size)`."""
        context = self.contexts(latent, wanted)
        noise = Batch(latent[:, -self.noise_size :], context).split(self.chunk)
        x = [self.transform(each.x, each.context, how, generator) for each in noise]
        return Batch(torch.cat(x), context)

    def draw(
        self,
        n: int,
        generator: torch.Generator,
        wanted: Context | None = None,
        how: Sampling | None = None,
    ) -> Batch:
        """Fresh rows, flat in `x`, under the conditions `wanted`."""
        latent = normal((n, self.latent_size), self.like, generator)
        return self.generate(latent, wanted, how or Sampling(), generator)

    @torch.no_grad()
    def log_density(
        self, rows: Batch, generator: torch.Generator, how: Scoring | None = None
    ) -> Tensor:
        """log p(x, labels | conditions), in float64."""
        parts = []
        for each in rows.split(self.chunk):
            own = self.conditional_log_density(each, how or Scoring(), generator).double()
            if self.found.start:
                own = own.logaddexp(self.start.floor(each.x, self.features(each.context)))
            parts.append(own)
        return torch.cat(parts) + self.found.labels.log_probability(rows.context)

    def base_draws(self, noise: Tensor, generator: torch.Generator) -> Tensor:
        """x₀: the `noise` itself, or as many draws of the user's `base`."""
        return draw_from(self.base, len(noise), noise, generator) if self.base else noise

    def features(self, context: Context) -> Tensor:
        return context.features(self.data.levels).to(self.like)

    @property
    def _fitted_rows(self) -> int:
        return min(_FITTED_ROWS, _FITTED_VALUES // (self.data.dim + self.data.features))

    def _conditions(self, wanted: Context | None) -> Context:
        """Conditions to draw from: those of the training rows that are most like `wanted`."""
        pool = self.found.conditions
        if wanted is None:
            return pool
        known, named = ~wanted.numbers[0].isnan(), wanted.labels[0] >= 0
        if known.all() and named.all():
            return wanted
        pool = pool.labelled_as(wanted)
        if not len(pool):
            raise InputError("No training row has those conditions together. Give all the others.")
        if not known.any():
            return pool
        distance = (gap := (pool.numbers - wanted.numbers)[:, known]).square().sum(-1)
        near = distance <= distance.kthvalue(round(len(pool) ** 0.6)).values
        numbers = _adjusted(pool.numbers[near], gap[near], pool.numbers)
        return Context(pool.labels[near], torch.where(known, wanted.numbers, numbers))


def _adjusted(rows: Tensor, gap: Tensor, every: Tensor) -> Tensor:
    """Moved along their own line to a `gap` of zero, and then to values that `every` row offers.

    In a tail all the nearest rows lie on one side.
    """
    centred = gap - gap.mean(0)
    ridge = (1e-6 + gap.square().mean(0)).diag()
    moved = rows - gap @ torch.linalg.solve(centred.T @ centred + ridge, centred.T @ rows)
    seen = every.T.sort().values.contiguous()
    middles = (seen[:, 1:] + seen[:, :-1]) / 2
    return seen.gather(1, torch.searchsorted(middles, moved.T.contiguous())).T
