"""Which devices a run uses, and where this process stands among its ranks."""

import os
import warnings
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Interval

from driftwork.core.errors import InputError

MOST_DEVICES = 64


@dataclass(frozen=True)
class Place:
    """One of `nodes` × `devices` ranks.

    Attributes:
        local: The rank within its node.
        launcher: What started the ranks. Without one, rank 0 starts the others.
    """

    devices: int = 1
    nodes: int = 1
    rank: int = 0
    local: int = 0
    launcher: Literal["torchrun", "srun"] | None = None

    @property
    def size(self) -> int:
        return self.devices * self.nodes


ONE = Place()


@dataclass(frozen=True, kw_only=True)
class Hardware:
    name: Literal["auto", "cpu", "cuda", "multi_gpu", "cpu_ddp"]
    precision: Literal["auto", 32, 64, "bf16-mixed", "bf16", "32-true", "64-true"]
    threads: Annotated[int, Interval(ge=1, le=1024)] | None
    devices: Annotated[int, Interval(ge=1, le=MOST_DEVICES)] | None
    nodes: Annotated[int, Interval(ge=1, le=4096)] | None
    compile: bool
    graphs: bool = False

    @property
    def mixed(self) -> bool:
        return str(self.precision).startswith("bf16")

    @property
    def bits(self) -> int | None:
        """Of the weights. None leaves the choice to the problem."""
        return None if self.precision == "auto" else 64 if "64" in str(self.precision) else 32

    @property
    def several(self) -> bool:
        """Whether more than one rank is asked for."""
        return self.name in ("multi_gpu", "cpu_ddp") or max(self.devices or 1, self.nodes or 1) > 1

    def launched(self) -> Place | None:
        """The place that torchrun or srun gave this process, if the run is to span their ranks."""
        found = _launched()
        # The tasks of srun are often separate runs. torchrun has no other use.
        implied = (
            found and found.launcher == "torchrun" and self.name == "auto" and not self.devices
        )
        return found if self.several or implied else None

    def place(self, gpus: int) -> Place:
        if found := self.launched():
            for key in ("devices", "nodes"):
                if getattr(self, key) not in (None, getattr(found, key)):
                    raise InputError(
                        f"hardware.{key}={getattr(self, key)}, but {found.launcher} started "
                        f"{found.devices} processes on each of {found.nodes} nodes."
                    )
            if found.launcher == "torchrun" and 0 < gpus < found.devices:
                raise InputError(f"torchrun started {found.devices} processes for {gpus} GPUs.")
            # srun may show each task its own GPU alone, which works on some clusters.
            if 0 < gpus < found.devices and not found.rank:
                warnings.warn(
                    f"srun started {found.devices} tasks on a node, and each sees {gpus} of its "
                    "GPUs. NCCL often fails then. If it does, ask for them with "
                    f"--gpus-per-node={found.devices}, and not --gpus-per-task.",
                    stacklevel=2,
                )
            return found
        if (self.nodes or 1) > 1:
            raise InputError(
                f"hardware.nodes={self.nodes} needs torchrun or srun to start the command once "
                "for each device of each node."
            )
        devices = self.devices or {"cpu_ddp": 2, "multi_gpu": gpus}.get(self.name, 1)
        if 0 < gpus < devices:
            raise InputError(f"hardware.devices={devices}, but torch sees {gpus} GPUs.")
        return Place(devices)

    def place_again(self, gpus: int) -> Place:
        """For a stored run, which needs as many ranks as it had, however they are laid out."""
        size = (self.devices or 1) * (self.nodes or 1)
        found = self.launched() if size > 1 else None
        if size != found.size if found else size > (gpus or MOST_DEVICES):
            raise InputError(
                f"This run trains on {size} ranks. Resume it with as many GPUs, or with as many "
                "processes under torchrun or srun."
            )
        return found or Place(size)


def _launched() -> Place | None:
    def number(*names: str, default: int = 0) -> int:
        return next((int(os.environ[name]) for name in names if name in os.environ), default)

    launcher: Literal["torchrun", "srun"]
    if "RANK" in os.environ and "WORLD_SIZE" in os.environ:
        launcher, size, rank, local = "torchrun", *map(number, ("WORLD_SIZE", "RANK", "LOCAL_RANK"))
        nodes = size // number("LOCAL_WORLD_SIZE", default=1)
    # The batch script of a SLURM job has the variables of its tasks, but is not one of them.
    elif "SLURM_PROCID" in os.environ and (
        "SLURM_STEP_ID" in os.environ or os.environ.get("ENVIRONMENT") != "BATCH"
    ):
        launcher, rank, local = "srun", number("SLURM_PROCID"), number("SLURM_LOCALID")
        size = number("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS")
        nodes = number("SLURM_STEP_NUM_NODES", "SLURM_NNODES", default=1)
    else:
        return None
    if size <= 1:
        return None
    # Nodes with unequal counts are taken as one node for each rank.
    nodes = size if size % nodes else nodes
    return Place(size // nodes, nodes, rank, local, launcher)
