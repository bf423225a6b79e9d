"""Stacks of zuko's transforms that start as the identity."""

from collections.abc import Callable
from functools import partial
from typing import Any, Literal

import torch
from torch import nn
from zuko.flows import GeneralCouplingTransform, MaskedAutoregressiveTransform
from zuko.lazy import LazyComposedTransform
from zuko.transforms import MonotonicRQSTransform

from driftwork.nn.own import own_network

Architecture = Literal["spline", "autoregressive", "coupling"]
_BINS = 8


def build_flow(
    architecture: Architecture,
    dim: int,
    context: int,
    transforms: int,
    width: int,
    passes: int,
    sharp: bool = False,
    conditioner: Callable[[int, int], nn.Module] | None = None,
) -> LazyComposedTransform:
    """From data to the base. Inverting an autoregressive layer takes up to `passes` evaluations.

    `spline` alternates rational-quadratic layers with affine ones, which reach beyond their bounds.
    A `sharp` flow has ReLU networks, which learn edges sooner and smooth shapes later.
    `conditioner(inputs, outputs)` makes each layer's network; all layers are then couplings.
    """
    layers, order, activation = [], torch.arange(dim), nn.ReLU if sharp else nn.SiLU
    for index in range(transforms):
        options: dict[str, Any] = {"hidden_features": (width, width), "activation": activation}
        if architecture == "spline" and index % 4 in (1, 2):
            options["univariate"] = partial(MonotonicRQSTransform, bound=4.0)
            options["shapes"] = [(_BINS,), (_BINS,), (_BINS - 1,)]
        if index:
            order = dim - 1 - order if index % 2 else torch.randperm(dim)
        if architecture == "coupling" or conditioner:
            layer = GeneralCouplingTransform(dim, context, mask=order < dim // 2, **options)
        elif dim > 1:
            layer = MaskedAutoregressiveTransform(dim, context, passes, order, **options)
        else:
            layer = MaskedAutoregressiveTransform(dim, context, **options)
        for parameter in (layer.hyper[-1] if hasattr(layer, "hyper") else layer).parameters():
            nn.init.zeros_(parameter)
        if conditioner:
            layer.hyper = conditioner(layer.hyper.in_features, layer.hyper.out_features)
        layers.append(layer)
    return LazyComposedTransform(*layers)


def own_layers(module: Any, kwargs: Any) -> Callable[[int, int], nn.Module] | None:
    """What makes the user's network from `(n, inputs)` to `(n, outputs)`, if there is one."""

    def make(inputs: int, outputs: int) -> nn.Module:
        example = (torch.zeros(3, inputs),)
        return own_network(module, kwargs, (inputs, outputs), example, (3, outputs))

    return make if module is not None or kwargs else None
