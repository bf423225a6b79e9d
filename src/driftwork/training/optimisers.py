"""The shipped choices of `optimizer=` and `scheduler=`."""

import math
from collections.abc import Sequence
from typing import Annotated

from annotated_types import Len
from torch import Tensor, optim

from driftwork.core.options import Count, Natural, NonNegative, Positive, Probability, Share


def adamw(
    weights: Sequence[Tensor],
    *,
    lr: Positive | None,
    betas: Annotated[list[Share], Len(2, 2)],
    eps: Positive,
    weight_decay: NonNegative,
) -> optim.Optimizer:
    assert lr
    return optim.AdamW(weights, lr, (betas[0], betas[1]), eps, weight_decay, fused=True)


def sgd(
    weights: Sequence[Tensor], *, lr: Positive | None, momentum: Share, weight_decay: NonNegative
) -> optim.Optimizer:
    assert lr
    return optim.SGD(weights, lr, momentum, weight_decay=weight_decay)


def cosine(
    optimiser: optim.Optimizer, *, steps: Count = 1, warmup: Natural, final: Probability
) -> optim.lr_scheduler.LRScheduler:
    """A function of the step. CosineAnnealingLR would rise again in a run that is extended."""

    def factor(done: int) -> float:
        if done < warmup:
            return (done + 1) / warmup
        progress = min((done - warmup) / max(steps - warmup, 1), 1)
        return final + (1 - final) * (1 + math.cos(math.pi * progress)) / 2

    return optim.lr_scheduler.LambdaLR(optimiser, factor)
