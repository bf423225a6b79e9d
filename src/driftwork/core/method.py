"""What a method must offer to be trained, stored and evaluated."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol, runtime_checkable

import torch
from torch import Tensor, nn

from driftwork.core.errors import InputError
from driftwork.core.launcher import EAGER, Launcher
from driftwork.core.process_group import ALONE, ProcessGroup
from driftwork.core.results import Assessment, Draws
from driftwork.core.state import Stateful
from driftwork.core.updates import follow_optimisers


class Monitor:
    """Where a method reports its progress. This one listens to nothing."""

    def show(
        self,
        phase: str,
        done: float,
        values: Mapping[str, float] | None = None,
        stoppable: bool = True,
    ) -> None:
        """Say that `phase` is the fraction `done` complete. If `stoppable`, this may raise."""

    def record(self, step: int, values: Mapping[str, float]) -> None:
        """Add a row to the run's curves."""

    def flush(self) -> None:
        """Put the rows on disk, because a checkpoint that comes after them is about to be."""


SILENT = Monitor()


class Method(Stateful, ABC):
    """Built from a problem and plain options; all that it finds is in its state dict.

    Attributes:
        team: The ranks that are training it. Rank 0 prepares, and the others get its state.
        capturable: Whether its steps run the same kernels on the same tensors, as a graph needs.
        launcher: What runs those steps.
    """

    team: ProcessGroup = ALONE
    capturable = False
    launcher: Launcher = EAGER

    @abstractmethod
    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        """Do the work that needs no gradient descent. For a solver that is the whole job."""

    def start_from(
        self,
        state: dict[str, Any],
        same_problem: bool,
        generator: torch.Generator,
        monitor: Monitor,
    ) -> None:
        """In place of `prepare`: begin at the weights in the state dict of a fitted method."""
        self.prepare(generator, monitor)
        self.load_state_dict(
            {name: state[name] for name, _ in self.named_parameters()}, strict=False
        )


class Solver(Method):
    """A method that needs no training."""

    @property
    @abstractmethod
    def steps_taken(self) -> int:
        """The iterations of its main loop."""


class Learner(Method):
    """A method trained by gradient descent on one loss. It draws its own batches.

    After `prepare`, any loop that steps a torch optimiser on `loss` trains it.

    Attributes:
        updates: The number of optimiser steps so far. It is not in the state dict.
        automatic: Whether each step of an optimiser on its weights calls `after_step`.
    """

    lr: float
    updates = 0
    automatic = True

    def __init__(self) -> None:
        super().__init__()
        follow_optimisers(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        follow_optimisers(self)

    @property
    def converged(self) -> bool:
        """Whether more steps would be wasted. Training stops early once it is true."""
        return False

    def optimiser(self) -> torch.optim.Optimizer:
        """The trainer warms up the learning rate of each group of weights, and then lowers it."""
        trained = [each for each in self.parameters() if each.requires_grad]
        return torch.optim.Adam(trained, self.lr, betas=(0.9, 0.99), fused=True)

    @abstractmethod
    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss of a fresh batch, and scalars worth plotting. It never waits for the device.

        Both are averaged over ranks. What is no mean over the batch takes `team.join` of it.
        """

    def loss_on(self, batch: Any, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        """`loss`, on a batch from a `DataLoader`. Only a model of data has one."""
        raise InputError(
            f"{type(self).__name__} draws its own batches, and has no use for a DataLoader. Leave "
            "it out; the Trainer's limit_train_batches sets the length of an epoch."
        )

    def reading(
        self, train: Iterable[Any] | None, validation: Iterable[Any] | None
    ) -> contextlib.AbstractContextManager[None]:
        """Meanwhile, a model of data prepares and checks itself on rows from these batches."""
        return contextlib.nullcontext()

    def on_step(self, step: int) -> None:
        """Called once after update number `step`, counted from 1: the place to average weights."""

    def after_step(self, step: int) -> None:
        """Say that update number `step` is done, as a torch optimiser does by itself."""
        if step != self.updates:
            self.updates = step
            self.on_step(step)

    @contextlib.contextmanager
    def manual(self) -> Iterator[None]:
        """Meanwhile, an optimiser's step does not call `after_step`."""
        before, self.automatic = self.automatic, False
        try:
            yield
        finally:
            self.automatic = before


class Agent(Method):
    """A method that gathers its own data, and steps its own optimisers for several objectives.

    Attributes:
        steps: Taken in the environment so far.
        round: The steps in which each copy of the environment takes one.
        best: The policy as it was at `best_step`, when it scored highest; 0 is before any score.
        decaying: The optimisers whose learning rate the agent itself lowers.
    """

    steps: int
    round: int
    best: nn.Module
    best_step: int
    decaying: Sequence[torch.optim.Optimizer] = ()

    @property
    def optimisers(self) -> list[torch.optim.Optimizer]:
        """The same objects at every call. The trainer stores their state, and averages their
        gradients over ranks."""
        return []

    @abstractmethod
    def advance(self, most: int, generator: torch.Generator) -> bool:
        """Take up to `most` steps of the current round. True if the policy has just been scored.

        All ranks get the same `generator`, and must end in the same state.
        """

    @abstractmethod
    def curves(self) -> dict[str, float]:
        """Scalars worth plotting at this step."""

    def require_sound(self) -> None:
        """Raise if training has diverged."""


@runtime_checkable
class Controller(Protocol):
    """A fitted method for an environment. It earns α (H − baseline) a step for its entropy H."""

    discount: float
    baseline: float

    @property
    def temperature(self) -> float:
        """α, in the units of the reward."""

    def values(self, observations: Tensor, actions: Tensor) -> Tensor:
        """The soft Q at rows of observation and of action, in the units of the reward."""

    def warnings(self) -> list[str]:
        """Reasons, known to the method, not to trust it."""


@runtime_checkable
class Sampler(Protocol):
    """A fitted method for a density. `weighted` says whether its draws come with log-weights."""

    weighted: bool

    @property
    def reference(self) -> Any:
        """The warm-up's mixture, by which MCMC moves are shaped; None if there was no warm-up."""

    def draw(self, n: int, generator: torch.Generator) -> Draws:
        """Fresh draws. With log-weights they are independent, and the mean weight is Z."""

    def assess(self, n: int, generator: torch.Generator) -> Assessment:
        """Estimates and diagnostics, from `n` fresh draws where the method needs any."""
