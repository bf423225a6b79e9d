"""A user's own network: `model.module` and `model.kwargs`."""

from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn

from driftwork.core.errors import InputError
from driftwork.devices.portable import Portable


def own_network(
    module: Any,
    kwargs: Mapping[str, Any] | None,
    sizes: tuple[Any, ...],
    example: tuple[Tensor, ...],
    shape: tuple[int, ...],
    call: Callable[..., Tensor] = lambda network, *inputs: Portable(network)(*inputs),
) -> nn.Module:
    """The user's network, once it has returned a tensor of `shape` for the inputs `example`.

    Args:
        module: An `nn.Module`, or what makes one when called as `module(*sizes, **kwargs)`.
        call: `(network, *example)` to that tensor, for a network that is used in another way.
    """
    module = module.function if isinstance(module, Portable) else module
    if module is None or (kwargs and isinstance(module, nn.Module)):
        raise InputError("model.kwargs go to the function or class that model.module names.")
    try:
        network = module if isinstance(module, nn.Module) else module(*sizes, **kwargs or {})
        found = tuple(call(network.eval(), *example).shape)
        trainable = any(each.requires_grad for each in network.parameters())
    except Exception as error:
        shapes = ", ".join(str(tuple(each.shape)) for each in example)
        raise InputError(
            f"model.module failed, when made with {sizes} and called on tensors of shapes "
            f"{shapes}: {type(error).__name__}: {error}"
        ) from error
    if found != tuple(shape) or not trainable:
        raise InputError(
            f"model.module must have parameters and return the shape {tuple(shape)}; "
            f"it {f'returned {found}' if trainable else 'has none'}."
        )
    return network.train()
