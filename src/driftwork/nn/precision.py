"""Finding the networks of a method, and running them alone in bfloat16."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from zuko.lazy import LazyTransform


def networks(method: nn.Module) -> Iterator[nn.Module]:
    """The outermost trained modules that map tensors to a tensor. A flow's are in its layers."""
    for child in method.children():
        if isinstance(child, LazyTransform) or type(child).forward is nn.Module.forward:
            yield from networks(child)
        elif any(each.requires_grad for each in child.parameters()):
            yield child


@contextlib.contextmanager
def mixed(method: nn.Module) -> Iterator[None]:
    """Autocast around a whole step would round the target, the whitening and so the weights."""
    found = [*networks(method)]
    for network in found:
        vars(network)["forward"] = _rounded(network.forward, next(network.parameters()))
    try:
        yield
    finally:
        for network in found:
            del network.forward


def _rounded(forward: Callable[..., Tensor], like: Tensor) -> Callable[..., Tensor]:
    def rounded(*inputs: Any) -> Tensor:
        # The cache would keep an agent's weights as they were before its last update.
        with torch.autocast(like.device.type, torch.bfloat16, cache_enabled=False):
            return forward(*inputs).to(like.dtype)

    return rounded
