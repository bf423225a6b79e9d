"""A running average of a network's weights, kept beside the raw ones."""

import torch
from torch import nn


@torch.no_grad()
def update_average(average: nn.Module, network: nn.Module, step: int) -> None:
    """Move `average` towards `network`, remembering about the last tenth of the steps so far.

    The rule does not use the planned length, so a run that is extended equals a longer one.
    """
    torch._foreach_lerp_([*average.parameters()], [*network.parameters()], 10 / (step + 9))
