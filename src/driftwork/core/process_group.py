"""The processes that train one model together. Alone, every exchange costs nothing."""

import datetime
import io
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, distributed

from driftwork.core.random import stream

# The others wait while the first rank warms up on a dear target, which has no time limit.
_PATIENCE = datetime.timedelta(days=30)
# Up to this many numbers, gloo gathers three times as fast as it sums.
_SMALL = 2**19


@dataclass(frozen=True)
class ProcessGroup:
    """Every rank must make the same calls in the same order.

    Attributes:
        group: Carries what is on the CPU, so that a word between ranks never waits for a GPU.
    """

    rank: int = 0
    size: int = 1
    group: Any = None

    @staticmethod
    def of_all_ranks() -> "ProcessGroup":
        group = distributed.new_group(backend="gloo", timeout=_PATIENCE)
        return ProcessGroup(distributed.get_rank(), distributed.get_world_size(), group)

    def own(self, generator: torch.Generator) -> torch.Generator:
        """This rank's noise, from a generator that all ranks hold."""
        if self.size == 1:
            return generator
        return stream(generator.initial_seed(), self.rank, device=generator.device)

    def total(self, x: Tensor) -> Tensor:
        if self.size == 1:
            return x
        if x.is_cpu and x.numel() * self.size <= _SMALL:
            return torch.stack(self._each(x)).sum(0)
        x = x.detach().clone()
        distributed.all_reduce(x, group=self.group if x.is_cpu else None)
        return x

    def mean(self, x: Tensor) -> Tensor:
        return self.total(x) / self.size if self.size > 1 else x

    def largest(self, *values: int) -> list[int]:
        """Each value's maximum over the ranks: the way to agree on a decision."""
        if self.size == 1:
            return [*values]
        return torch.stack(self._each(torch.tensor(values, dtype=torch.long))).amax(0).tolist()

    def join(self, x: Tensor) -> Tensor:
        """All ranks' rows in turn, for a statistic of the whole batch.

        Gradients are averaged over ranks, so that of this rank's rows is multiplied by `size`.
        """
        if self.size == 1:
            return x
        parts = self._each(x)
        if x.requires_grad:
            parts[self.rank] = x.view_as(x)
            parts[self.rank].register_hook(lambda gradient: gradient * self.size)
        return torch.cat(parts)

    def average(self, tensors: Sequence[Tensor]) -> None:
        """Replace each by its mean over the ranks, in one exchange."""
        flat = self.mean(torch.cat([each.flatten() for each in tensors]))
        for each, part in zip(tensors, flat.split([t.numel() for t in tensors]), strict=True):
            each.copy_(part.view_as(each))

    def from_first(self, content: Any) -> Any:
        """What rank 0 passed: tensors and plain values, so that receiving them runs no code."""
        if self.size == 1:
            return content
        file = io.BytesIO()
        if not self.rank:
            torch.save(content, file)
        (size,) = self.largest(file.tell())
        data = bytearray(size) if self.rank else file.getbuffer()
        distributed.broadcast(torch.frombuffer(data, dtype=torch.uint8), 0, self.group)
        return torch.load(io.BytesIO(data), "cpu", weights_only=True) if self.rank else content

    def _each(self, x: Tensor) -> list[Tensor]:
        parts = [torch.empty_like(x) for _ in range(self.size)]
        distributed.all_gather(parts, x.detach(), self.group if x.is_cpu else None)
        return parts


ALONE = ProcessGroup()
