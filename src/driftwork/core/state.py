"""What a module stores beside its weights: tensors and plain values, which load safely."""

import dataclasses
import inspect
import typing
from typing import Annotated, Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

T = TypeVar("T")
Stored = Annotated[T, "stored"]


class Stateful(nn.Module):
    """A module whose attributes of the type `Stored[...]` are part of its state dict.

    One may be a tensor, a plain value, a list, dict or dataclass of those, or an object with
    `state_dict` and `load_state_dict`. Until it is set, it is left out.

        class Mine(Learner):
            buffer: Stored[Tensor]
    """

    _here: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("_here", torch.zeros(0), persistent=False)

    def get_extra_state(self) -> dict[str, Any]:
        values = {name: getattr(self, name, None) for name in self._stored()}
        return {name: to_plain(value) for name, value in values.items() if value is not None}

    def set_extra_state(self, state: dict[str, Any]) -> None:
        # Lightning loads a module before it moves it, and a target stays where it is.
        device, hints = getattr(self, "target", self._here).device, self._stored()
        for name, plain in state.items():
            if hasattr(held := getattr(self, name, None), "load_state_dict"):
                held.load_state_dict(plain)  # type: ignore[union-attr]
            else:
                setattr(self, name, from_plain(hints[name], plain, device))
        self.restored()

    def restored(self) -> None:
        """Called after loading: the place to rebuild what follows from the stored attributes."""

    def _stored(self) -> dict[str, Any]:
        bases = [each for each in reversed(type(self).__mro__) if issubclass(each, Stateful)]
        return {
            name: hint.__origin__
            for base in bases
            for name, hint in inspect.get_annotations(base, eval_str=True).items()
            if "stored" in getattr(hint, "__metadata__", ())
        }


def to_plain(value: Any) -> Any:
    """Dataclasses as dicts. Containers are copied, and tensors are not."""
    if hasattr(value, "state_dict"):
        return value.state_dict()
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, dict):
        return {key: to_plain(each) for key, each in value.items()}
    return type(value)(map(to_plain, value)) if type(value) in (list, tuple) else value


def from_plain(hint: Any, plain: Any, device: torch.device) -> Any:
    """The inverse of `to_plain` for a value of the type `hint`, with its tensors on `device`."""
    inner = next(iter(typing.get_args(hint)), hint)
    if isinstance(plain, dict) and isinstance(inner, type) and dataclasses.is_dataclass(inner):
        # A subclass is known by the fields that it adds.
        kinds: list[Any] = [inner, *inner.__subclasses__()]
        kind = next((k for k in kinds if plain.keys() <= k.__dataclass_fields__.keys()), inner)
        hints = typing.get_type_hints(kind)
        return kind(**{name: from_plain(hints[name], each, device) for name, each in plain.items()})
    if isinstance(plain, dict):
        return {key: from_plain(Any, each, device) for key, each in plain.items()}
    if isinstance(plain, list):
        return [from_plain(inner, each, device) for each in plain]
    return plain.to(device) if isinstance(plain, Tensor) else plain
