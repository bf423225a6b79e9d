"""What the samplers that need no training have in common: they leave particles behind."""

from abc import abstractmethod
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from driftwork.core.errors import RunError
from driftwork.core.method import SILENT, Monitor, Solver
from driftwork.core.results import Assessment, Draws
from driftwork.core.state import Stored
from driftwork.core.target import Target
from driftwork.devices.memory import require_memory
from driftwork.methods.sampling.warmup.exploration import WarmupResult, warm_up
from driftwork.numerics.mcmc import Kernel, KernelName
from driftwork.numerics.mixture import Mixture
from driftwork.numerics.tempering import rejuvenate


@dataclass(frozen=True)
class Solution:
    """The assessed particles, and the tuned move with which to make more."""

    assessment: Assessment
    reference: Mixture
    kind: KernelName
    step_size: Tensor
    steps: int


class ParticleSolver(Solver):
    """Surveys the target, then runs `solve` from the reference that the warm-up fitted."""

    solution: Stored[Solution | None]
    weighted, takes_spins = False, True

    def __init__(self, target: Target, particles: int, option: str) -> None:
        super().__init__()
        require_memory(8 * 24 * particles * (target.dim + 4), option)
        self.target = target
        self.solution = None

    @abstractmethod
    def solve(self, found: WarmupResult, generator: torch.Generator, monitor: Monitor) -> Solution:
        """The method itself."""

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        found = warm_up(self.target, generator, monitor)
        solution = self.solve(found, generator, monitor)
        warnings = solution.assessment.doubts + found.warnings
        self.solution = replace(solution, assessment=replace(solution.assessment, doubts=warnings))

    @property
    def steps_taken(self) -> int:
        return self._solved().steps

    @property
    def reference(self) -> Mixture:
        return self._solved().reference

    def assess(self, n: int, generator: torch.Generator) -> Assessment:
        found = self._solved().assessment
        rows = torch.arange(len(found.draws.x), device=self.target.device)
        return replace(found, groups=self.groups(rows))

    def groups(self, rows: Tensor) -> Tensor | None:
        """The island or chain of each stored draw; None if they are independent."""
        return None

    def draw(self, n: int, generator: torch.Generator) -> Draws:
        solved = self._solved()
        like = self.target.origin()
        kernel = Kernel.shaped_like(solved.reference, solved.kind, like, solved.step_size)
        return rejuvenate(
            self.target, solved.reference, kernel, solved.assessment.draws, n, generator
        )

    def _solved(self) -> Solution:
        if self.solution is None:
            raise RunError(f"{type(self).__name__} has not been run: call prepare() first.")
        return self.solution
