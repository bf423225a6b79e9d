"""Choosing the network of a field: an MLP, a U-Net or the user's own."""

from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from driftwork.core.dataset import Dataset
from driftwork.core.errors import InputError
from driftwork.core.options import Function, Keywords
from driftwork.devices.memory import require_memory
from driftwork.devices.portable import Portable
from driftwork.nn.mlp import ResidualMLP
from driftwork.nn.own import own_network
from driftwork.nn.unet import UNet

Network = Literal["auto", "mlp", "unet"]


def field_network(
    data: Dataset,
    network: Network,
    module: Function,
    kwargs: Keywords,
    width: int | None,
    depth: int,
) -> tuple[nn.Module, int]:
    """A module from `(t, x, context)` to a field, on flat rows, and a batch size to suit it."""
    context, images = data.features + data.conditional, len(data.shape) == 3
    if module is not None or kwargs:
        example = torch.zeros(2, 1), torch.zeros(2, *data.shape), torch.zeros(2, context)
        own = own_network(module, kwargs, (data.shape, context), example, (2, *data.shape))
        return _Shaped(own, data.shape, users=True), 64 if images else 512
    if network == "unet" and not images:
        raise InputError("model.network=unet needs images, and these rows are vectors.")
    # On 8 × 8 pixels a U-Net has little to share between places, and an MLP learns sooner.
    if network == "unet" or (network == "auto" and images and min(data.shape[1:]) > 8):
        require_memory(4000 * (width or 0) ** 2, "model.width")
        return _Shaped(UNet(data.shape, context, width or 32), data.shape), 64
    width = width or (128 if data.dim <= 16 else 256)
    require_memory(24 * width * (depth * width + 2 * data.dim), "model.width × depth")
    return ResidualMLP(data.dim, context, width, depth), 512 if data.dim <= 16 else 256


def tagged(data: Dataset, features: Tensor, withheld: bool = False) -> Tensor:
    """The context of a field's network. Conditions add a 1; withheld, they are all zero."""
    if withheld:
        return functional.pad(features[:, data.condition_dim :], (data.condition_dim, 1))
    return functional.pad(features, (0, int(data.conditional)), value=1.0)


class _Shaped(nn.Module):
    def __init__(self, inner: nn.Module, shape: tuple[int, ...], users: bool = False) -> None:
        super().__init__()
        self.inner, self.shape = inner, shape
        # Tensors that a user's module has not registered as buffers do not move with it.
        self.portable = Portable(inner) if users else None

    def forward(self, t: Tensor, x: Tensor, context: Tensor) -> Tensor:
        x = x.unflatten(1, self.shape)
        if self.portable:
            return self.portable(t.expand(x.shape[0], 1), x, context).flatten(1)
        return self.inner(t, x, context).flatten(1)
