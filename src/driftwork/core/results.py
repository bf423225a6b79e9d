"""The records that samplers return, and their form inside a checkpoint."""

import dataclasses
import typing
from dataclasses import dataclass, field
from typing import Any, TypeVar

import torch
from torch import Tensor

Record = TypeVar("Record")


@dataclass(frozen=True)
class Draws:
    """Points `(n, ...)`, equally weighted unless they come with log-weights `(n,)`.

    Attributes:
        beside: `(n, k)`: the conditions of points that are no rows of a table, such as images.
    """

    x: Tensor
    log_weight: Tensor | None = None
    beside: Tensor | None = None

    def log_weight_or_zeros(self) -> Tensor:
        return self.x.new_zeros(len(self.x)) if self.log_weight is None else self.log_weight


@dataclass(frozen=True)
class Evidence:
    """An estimate of log Z and its Monte Carlo standard error."""

    log_z: float
    stderr: float


@dataclass(frozen=True)
class Assessment:
    """What a sampler says of itself: draws, figures, and each reason not to trust them.

    Attributes:
        groups: The island or chain of each draw, if the draws within one are not independent.
    """

    draws: Draws
    figures: dict[str, float]
    doubts: list[str] = field(default_factory=list)
    groups: Tensor | None = None

    @property
    def reliable(self) -> bool:
        return not self.doubts


def to_plain(record: Any) -> dict[str, Any] | None:
    """A record as nested dicts of tensors and plain values, which load with `weights_only`."""
    return None if record is None else dataclasses.asdict(record)


def from_plain(kind: type[Record], plain: dict[str, Any], device: torch.device) -> Record:
    """The inverse of `to_plain`, with the tensors on `device`."""
    # A subclass is known by the fields that it adds.
    kinds: list[Any] = [kind, *kind.__subclasses__()]
    kind = (
        next(k for k in kinds if plain.keys() <= k.__dataclass_fields__.keys())
        if kinds[1:]
        else kind
    )
    hints = typing.get_type_hints(kind)

    def restore(hint: Any, value: Any) -> Any:
        inner = next(iter(typing.get_args(hint)), hint)
        if isinstance(value, dict) and dataclasses.is_dataclass(inner):
            return from_plain(typing.cast(type, inner), value, device)
        if isinstance(value, dict):
            return {key: restore(Any, each) for key, each in value.items()}
        if isinstance(value, list):
            return [restore(inner, each) for each in value]
        return value.to(device) if isinstance(value, Tensor) else value

    return kind(**{name: restore(hints[name], value) for name, value in plain.items()})
