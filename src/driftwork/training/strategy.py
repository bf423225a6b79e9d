"""Lightning's DDP, for ranks that have been started and joined already."""

import torch
from lightning.fabric.plugins.environments import LightningEnvironment
from lightning.pytorch.strategies import DDPStrategy

from driftwork.core.process_group import ProcessGroup


class JoinedDDP(DDPStrategy):
    """Lightning is told that each rank is a node with one device, however they are laid out."""

    def __init__(self, team: ProcessGroup, device: torch.device) -> None:
        super().__init__(parallel_devices=[device], cluster_environment=_Joined(team.rank))
        self.team = team

    def barrier(self, *_: object, **__: object) -> None:
        """On the CPU, where a rank that has failed to save is noticed at once."""
        self.team.largest(0)

    def configure_ddp(self) -> None:
        """Leave the module unwrapped: it averages its own gradients, in one exchange.

        torch's wrapper regroups them after the first step, so on three ranks or more a resumed run
        would differ in its last bits. It also overwrites buffers, never sees gradients that come
        from `autograd.grad`, and refuses both unused parameters and a table that has none.
        """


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
