"""Lightning's DDP, for ranks that have been started and joined already."""

from typing import Any

import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from driftwork.core.process_group import ProcessGroup


class JoinedDDP(DDPStrategy):
    """Lightning is told that each rank is a node with one device, however they are laid out.

    Args:
        overlap: Use torch's wrapper. Otherwise the module averages its gradients in one exchange.
    """

    def __init__(self, team: ProcessGroup, device: torch.device, overlap: bool) -> None:
        # Looking for unused parameters also keeps the wrapper from regrouping its buckets after the
        # first step, which would change the last bits of a resumed run on three ranks or more.
        wrapper: dict[str, Any] = {"find_unused_parameters": True, "broadcast_buffers": False}
        super().__init__(
            parallel_devices=[device], cluster_environment=_Joined(team.rank), **wrapper
        )
        self.team, self.overlap = team, overlap

    def barrier(self, *_: object, **__: object) -> None:
        """On the CPU, where a rank that has failed to save is noticed at once."""
        self.team.largest(0)

    def configure_ddp(self) -> None:
        if self.overlap:
            super().configure_ddp()


class _Joined(LightningEnvironment):
    """Otherwise Lightning would run the user's whole program again for each rank."""

    creates_processes_externally = True

    def __init__(self, rank: int) -> None:
        super().__init__()
        self.rank = rank

    def local_rank(self) -> int:
        return 0

    def node_rank(self) -> int:
        return self.rank

    def teardown(self) -> None:
        """Leave WORLD_SIZE, which a later run of the same program needs."""
