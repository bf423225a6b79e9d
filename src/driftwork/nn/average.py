"""A running average of a network's weights, kept beside the raw ones."""

import torch
from torch import nn

from driftwork.core.errors import InputError


@torch.no_grad()
def update_average(average: nn.Module, network: nn.Module, step: int) -> None:
    """Move `average` towards `network`, remembering about the last tenth of the steps so far.

    The rule does not use the planned length, so a run that is extended equals a longer one.
    After `set_ema_decay` it is an exponential average, which begins as the mean of all steps.
    """
    kept: list[torch.Tensor] = [*average.parameters()]
    trained: list[torch.Tensor] = [*network.parameters()]
    if len(kept) != len(trained):
        raise InputError("The averaged network is another one: use model.module, or set_network.")
    decay = vars(average).get("ema_decay")
    weight = 10 / (step + 9) if decay is None else max(1 - decay, 1 / step)
    torch._foreach_lerp_(kept, trained, weight)
    # The running statistics of a user's batch norm.
    for old, new in zip(average.modules(), network.modules(), strict=False):
        if vars(new).get("track_running_stats"):
            torch._foreach_copy_([*old.buffers()], [*new.buffers()])


def set_ema_decay(model: nn.Module, decay: float) -> None:
    """Give every average within `model` the rule θ̄ ← `decay` θ̄ + (1 − `decay`) θ."""
    for each in model.modules():
        vars(each)["ema_decay"] = decay
