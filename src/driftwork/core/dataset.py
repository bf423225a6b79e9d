"""Data as a method sees it: scaled rows to learn from, and rows that say when to stop."""

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.random import stream


@dataclass(frozen=True)
class Context:
    """What a row's values are modelled given: `labels (n, l)` as codes, and `numbers (n, m)`."""

    labels: Tensor
    numbers: Tensor

    @staticmethod
    def empty(x: Tensor) -> "Context":
        return Context(x.new_zeros(len(x), 0, dtype=torch.long), x.new_zeros(len(x), 0).float())

    def __len__(self) -> int:
        return len(self.labels)

    def __getitem__(self, rows: Tensor | slice) -> "Context":
        return Context(self.labels[rows], self.numbers[rows])

    def labelled_as(self, wanted: "Context") -> "Context":
        """The rows with the labels of the one row `wanted`, in which -1 stands for any."""
        return self[((self.labels == wanted.labels) | (wanted.labels < 0)).all(-1)]

    def features(self, levels: Sequence[int]) -> Tensor:
        """The numbers, and then an indicator for each level of each label."""
        if not levels:
            return self.numbers
        first = _offsets(tuple(levels), self.labels.device)
        indicators = self.numbers.new_zeros(self.labels.shape[0], sum(levels))
        return torch.cat([self.numbers, indicators.scatter_(1, self.labels + first, 1.0)], 1)


@functools.lru_cache(maxsize=16)
def _offsets(levels: tuple[int, ...], device: torch.device) -> Tensor:
    """Cached, because sending numbers to a GPU waits for it."""
    return torch.tensor([0, *levels[:-1]], device=device).cumsum(0)


@dataclass(frozen=True)
class Batch:
    """Rows `x (n, d)`, flat even if they are images, and their context."""

    x: Tensor
    context: Context

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Tensor | slice) -> "Batch":
        return Batch(self.x[rows], self.context[rows])

    @staticmethod
    def join(parts: Sequence["Batch"]) -> "Batch":
        columns = zip(*((p.x, p.context.labels, p.context.numbers) for p in parts), strict=True)
        x, labels, numbers = map(torch.cat, columns)
        return Batch(x, Context(labels, numbers))

    def split(self, size: int) -> list["Batch"]:
        return [self[start : start + size] for start in range(0, len(self), size)]


@dataclass(frozen=True)
class Rows:
    """Rows in random order. `take` may add fresh noise, to spread a rounded value over its cell."""

    size: int
    take: Callable[[Tensor, torch.Generator], Batch]

    @staticmethod
    def of(x: Tensor) -> "Rows":
        whole = Batch(x.flatten(1), Context.empty(x))
        return Rows(len(x), lambda index, _: whole[index])

    def draw(self, n: int, generator: torch.Generator) -> Batch:
        index = torch.randint(self.size, (n,), generator=generator, device=generator.device)
        return self.take(index, generator)

    def first(self, n: int, generator: torch.Generator) -> Batch:
        return self.take(torch.arange(min(n, self.size), device=generator.device), generator)


@dataclass(frozen=True)
class Dataset:
    """The layout of the rows and, unless a run was opened only to be used, the rows themselves.

    Attributes:
        shape: Of one row: `(d,)`, or `(channels, height, width)`.
        levels: How many values each label takes.
        given: The first `given` labels are conditions, as all numbers are. The rest are generated.
        vocabulary: How many tokens there are, if the rows are sequences of them.
    """

    shape: tuple[int, ...]
    train: Rows | None = None
    validation: Rows | None = None
    levels: tuple[int, ...] = ()
    given: int = 0
    numbers: int = 0
    vocabulary: int = 0

    @staticmethod
    def of(train: Any, validation: Any = None) -> "Dataset":
        """From tensors or arrays `(n, ...)` of about unit scale; integers are taken as tokens.

        Without `validation`, a random tenth of the rows is held out. With it, both must be in
        random order.
        """
        train = _as_rows(train)
        if validation is None:
            order = torch.randperm(len(train), generator=stream(0, "rows"))
            validation, train = train[order].tensor_split([max(2, len(train) // 10)])
        validation = _as_rows(validation)
        if not (len(train) and len(validation)) or train.shape[1:] != validation.shape[1:]:
            raise InputError("A Dataset needs training rows, and validation rows of that shape.")
        tokens = 0 if train.is_floating_point() else int(max(train.max(), validation.max())) + 1
        shape = tuple(train.shape[1:])
        return Dataset(shape, Rows.of(train), Rows.of(validation), vocabulary=tokens)

    def batch_of(self, loaded: Any, like: Tensor) -> Batch:
        """What a `DataLoader` gave: a tensor `(n, *shape)`, or a sequence of just that tensor."""
        x = loaded[0] if isinstance(loaded, list | tuple) and len(loaded) == 1 else loaded
        if self.features:
            raise InputError("A DataLoader cannot feed a model that has conditions or labels.")
        if not isinstance(x, Tensor):
            raise InputError(
                f"A batch must be one tensor of rows, and the DataLoader gave a {type(x).__name__}."
                " To drop labels, pick the tensor in a collate_fn or in on_before_batch_transfer."
            )
        if x.shape[1:] not in (self.shape, (self.dim,)):
            raise InputError(
                f"The DataLoader gave a batch of shape {tuple(x.shape)}, but the model was made "
                f"for rows of shape {self.shape}."
            )
        if self.vocabulary and x.is_floating_point():
            raise InputError(f"Tokens are integers, and the DataLoader gave {x.dtype}.")
        x = x.flatten(1).to(like.device, torch.long if self.vocabulary else like.dtype)
        return Batch(x, Context.empty(x))

    def rows_of(self, loader: Iterable[Any], most: int, like: Tensor) -> Rows:
        """The rows of its first batches, up to about `most`, shuffled."""
        parts, count = [], 0
        for loaded in loader:
            parts.append(self.batch_of(loaded, like).x)
            if (count := count + len(parts[-1])) >= most:
                break
        if not count:
            raise InputError("The DataLoader gave no rows.")
        return Rows.of(torch.cat(parts)[torch.randperm(count, generator=stream(0, "rows"))])

    @property
    def dim(self) -> int:
        return math.prod(self.shape)

    @property
    def features(self) -> int:
        """The width of `Context.features`."""
        return self.numbers + sum(self.levels)

    @property
    def condition_dim(self) -> int:
        """How many of the features, from the first, describe the conditions."""
        return self.numbers + sum(self.levels[: self.given])

    @property
    def conditional(self) -> bool:
        return bool(self.given or self.numbers)


def _as_rows(values: Any) -> Tensor:
    x = torch.as_tensor(values).detach()
    if not (x.ndim and x.isfinite().all()):
        raise InputError("A Dataset takes rows of finite numbers.")
    # NumPy's float64 is seldom a choice, and a model's weights have torch's default type.
    if x.is_floating_point() and not isinstance(values, Tensor):
        x = x.to(torch.get_default_dtype())
    return x if x.ndim > 1 else x.unsqueeze(-1)
