"""What runs a repeated piece of work: as it is written or, in training, as a CUDA graph."""

from collections.abc import Callable, Hashable, Sequence
from typing import TypeVar

import torch
from torch import Tensor
from torch.optim import Optimizer

Result = TypeVar("Result")


class Launcher:
    """Runs work as it is written. This is the reference for `Graphs`."""

    def run(
        self,
        work: Callable[..., Result],
        generator: torch.Generator,
        *inputs: Tensor | float,
        variant: Hashable = None,
        optimisers: Sequence[Optimizer] = (),
    ) -> Result:
        """`work(generator, *inputs)`, which must not wait for the device.

        It may change tensors in place, but Python's side of it runs only until it is captured.

        Args:
            inputs: Tensors of fixed shapes, and floats, which may reach it as tensors. An int is
                a constant.
            variant: All that decides which branches it takes. Each has a graph of its own.
            optimisers: The fused ones that it steps, whose learning rates may change.
        """
        return work(generator, *inputs)


EAGER = Launcher()
