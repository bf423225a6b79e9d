"""Calling a user's function on any device, wherever its own tensors are."""

import contextlib
import re
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map_only

from driftwork.devices.gpu import is_out_of_memory

_CPU = torch.device("cpu")
# torch has no class for these errors, and a dozen wordings.
_ABOUT_DEVICES = re.compile("cuda|cpu|device", re.IGNORECASE)
_IN_PLACE = re.compile(r"[^_]_$|^__(setitem|i[a-z]+)__$")
_AS_GIVEN, _ON_THE_OTHER_DEVICE, _OPERAND_BY_OPERAND = range(3)


class Portable:
    """A function that is called in the first of three ways that works, with its gradient.

    1. On the device of its arguments.
    2. On the other device, CPU or GPU. This suits data held there, and code in NumPy.
    3. With operands moved wherever they meet, for a function that has tensors on both.

    It gets copies of its arguments, so it may write to them.
    """

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self._ways: dict[torch.device, int] = {}
        self._gradient_tried: set[tuple[torch.device, int]] = set()

    def moves(self, device: torch.device) -> bool:
        """Whether calls from `device` have needed copies to or from another."""
        return self._ways.get(device, _AS_GIVEN) != _AS_GIVEN

    def __call__(self, *arguments: Any) -> Any:
        home = next((each.device for each in arguments if isinstance(each, Tensor)), _CPU)
        # A library may report a GPU tensor in words of its own.
        untried = home != _CPU and home not in self._ways
        errors = []
        for way in range(self._ways.get(home, _AS_GIVEN), _OPERAND_BY_OPERAND + 1):
            try:
                result = self._call(way, home, arguments)
            except Exception as error:
                if is_out_of_memory(error) or not torch.cuda.is_available():
                    raise
                errors.append(error)
                if not (untried or _is_about_devices(error)):
                    break
            else:
                self._ways[home] = way
                return result
        raise next((each for each in errors if not _is_about_devices(each)), errors[0])

    def _call(self, way: int, home: torch.device, arguments: Sequence[Any]) -> Any:
        device = home
        if way == _ON_THE_OTHER_DEVICE:
            device = torch.device("cuda") if home == _CPU else _CPU
        copies = [x.to(device, copy=True) if isinstance(x, Tensor) else x for x in arguments]
        with _MovingOperands() if way == _OPERAND_BY_OPERAND else contextlib.nullcontext():
            result = self.function(*copies)
        if way != _AS_GIVEN:
            result = tree_map_only(Tensor, lambda each: each.to(home), result)
        if home != _CPU and (home, way) not in self._gradient_tried:
            self._try_gradient(result, arguments, (home, way))
        return result

    def _try_gradient(
        self, result: Any, arguments: Sequence[Any], key: tuple[torch.device, int]
    ) -> None:
        """A backward pass that the user wrote may fail on the GPU, though the forward one works."""
        inputs = [each for each in arguments if isinstance(each, Tensor) and each.requires_grad]
        if inputs and isinstance(result, Tensor) and result.requires_grad:
            try:
                torch.autograd.grad(result.sum(), inputs, retain_graph=True, allow_unused=True)
            except Exception as error:
                if _is_about_devices(error):
                    raise
            self._gradient_tried.add(key)


class _MovingOperands(TorchFunctionMode):
    """An operation that refuses operands on two devices is repeated with them all on one."""

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        try:
            return func(*args, **kwargs)
        except (RuntimeError, TypeError) as error:
            tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
            gpus = [each.device for each in tensors if each.is_cuda]
            if not (gpus and _is_about_devices(error)) or is_out_of_memory(error):
                raise

        def on(device: torch.device) -> Any:
            moved, named = tree_map_only(Tensor, lambda each: each.to(device), (args, kwargs))
            return func(*moved, **named)

        # What is written to must stay where it is, or only a copy of it would change.
        written = tensors[0] if _IN_PLACE.search(func.__name__) else kwargs.get("out")
        if written is not None:
            return on(tree_leaves(written)[0].device)
        return on(_CPU if func.__name__ in ("numpy", "__array__") else gpus[0])


def _is_about_devices(error: Exception) -> bool:
    # A ValueError may quote a tensor, and with it a device.
    return isinstance(error, RuntimeError | TypeError) and bool(_ABOUT_DEVICES.search(str(error)))
