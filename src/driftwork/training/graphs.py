"""A repeated piece of work as one CUDA graph, since small networks are bound by their launches."""

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from driftwork.core.errors import RunError
from driftwork.core.launcher import Launcher, Result

# Lazy state, such as Adam's moments and cuBLAS's workspace, must exist before a capture.
_WARM_UP = 3


class Graphs(Launcher):
    """Captures each variant after a few calls, and replays it with the same random numbers."""

    def __init__(self) -> None:
        self._calls: Counter[Hashable] = Counter()
        self._graphs: dict[Hashable, _Graph] = {}

    def run(
        self,
        work: Callable[..., Result],
        generator: torch.Generator,
        *inputs: Tensor | float,
        variant: Hashable = None,
        optimisers: Sequence[Optimizer] = (),
    ) -> Result:
        self._calls[variant] += 1
        if self._calls[variant] <= _WARM_UP:
            with aside(generator.device):
                return work(generator, *inputs)
        groups = [group for each in optimisers for group in each.param_groups]
        values = [*(group["lr"] for group in groups), *inputs]

        def with_rates(generator: torch.Generator, *slots: Any) -> Result:
            before = [dict(group) for group in groups]
            try:
                for group, rate in zip(groups, slots, strict=False):
                    group.update(lr=rate, capturable=True)
                return work(generator, *slots[len(groups) :])
            finally:
                # So that a checkpoint is the same with graphs and without.
                for group, old in zip(groups, before, strict=True):
                    group.update(old)

        if variant not in self._graphs:
            self._graphs[variant] = _Graph(with_rates, generator.device, values)
        return self._graphs[variant](generator, values)


class _Graph:
    """A graph reads and writes fixed addresses, and draws from one generator."""

    def __init__(self, work: Callable[..., Any], device: torch.device, values: list[Any]) -> None:
        self.work, self.generator = work, torch.Generator(device)
        self.slots = tree_map_only(
            (Tensor, float), lambda each: torch.as_tensor(each, device=device).clone(), values
        )
        self.replay: Callable[[], None] | None = None

    def __call__(self, generator: torch.Generator, values: list[Any]) -> Any:
        for slot, value in zip(self.slots, values, strict=True):
            if isinstance(slot, Tensor):
                slot.copy_(value) if isinstance(value, Tensor) else slot.fill_(value)
        self.generator.set_state(generator.get_state())
        if self.replay is None:
            try:
                self.result, self.replay = capture(
                    lambda: self.work(self.generator, *self.slots), self.generator
                )
            except RuntimeError as error:
                raise RunError(
                    "hardware.graphs=true needs functions that stay on the GPU, with their data "
                    "there, no NumPy, no `if` on a tensor and no mask as an index. The capture "
                    f"failed: {error}"
                ) from error
        self.replay()
        generator.set_state(self.generator.get_state())
        return tree_map_only(Tensor, Tensor.clone, self.result)


def capture(
    work: Callable[[], Result], generator: torch.Generator
) -> tuple[Result, Callable[[], None]]:
    """The tensors in which the work's result will be, and what runs it."""
    with torch.cuda.device(generator.device):
        graph = torch.cuda.CUDAGraph()
        graph.register_generator_state(generator)
        with torch.cuda.graph(graph):
            return work(), graph.replay


@contextlib.contextmanager
def aside(device: torch.device) -> Iterator[None]:
    """On a stream of its own, as torch asks of the calls before a capture."""
    torch.cuda.synchronize(device)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        yield
    torch.cuda.synchronize(device)
