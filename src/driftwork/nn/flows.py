"""Stacks of zuko's transforms that start as the identity."""

from functools import partial
from typing import Any, Literal

import torch
from torch import nn
from zuko.flows import GeneralCouplingTransform, MaskedAutoregressiveTransform
from zuko.lazy import LazyComposedTransform
from zuko.transforms import MonotonicRQSTransform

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
) -> LazyComposedTransform:
    """From data to the base. Inverting an autoregressive layer takes up to `passes` evaluations.

    `spline` alternates rational-quadratic layers with affine ones, which reach beyond their bounds.
    A `sharp` flow has ReLU networks, which learn edges sooner and smooth shapes later.
    """
    layers, order, activation = [], torch.arange(dim), nn.ReLU if sharp else nn.SiLU
    for index in range(transforms):
        options: dict[str, Any] = {"hidden_features": (width, width), "activation": activation}
        if architecture == "spline" and index % 4 in (1, 2):
            options["univariate"] = partial(MonotonicRQSTransform, bound=4.0)
            options["shapes"] = [(_BINS,), (_BINS,), (_BINS - 1,)]
        if index:
            order = dim - 1 - order if index % 2 else torch.randperm(dim)
        if architecture == "coupling":
            layer = GeneralCouplingTransform(dim, context, mask=order < dim // 2, **options)
        elif dim > 1:
            layer = MaskedAutoregressiveTransform(dim, context, passes, order, **options)
        else:
            layer = MaskedAutoregressiveTransform(dim, context, **options)
        for parameter in (layer.hyper[-1] if hasattr(layer, "hyper") else layer).parameters():
            nn.init.zeros_(parameter)
        layers.append(layer)
    return LazyComposedTransform(*layers)
