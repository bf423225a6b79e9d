"""What the samplers that need no training have in common: they leave particles behind."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from driftwork.core.errors import InputError, RunError
from driftwork.core.method import SILENT, Monitor, Solver
from driftwork.core.results import Assessment, Draws
from driftwork.core.state import Stored
from driftwork.core.target import Target
from driftwork.devices.memory import require_memory
from driftwork.methods.sampling.warmup.exploration import WarmupResult
from driftwork.methods.sampling.warmup.fitting import fit_one
from driftwork.methods.sampling.warmup.given import Prior, WarmStart, warmed_up
from driftwork.numerics import weights
from driftwork.numerics.mcmc import Kernel, KernelName
from driftwork.numerics.mixture import Mixture
from driftwork.numerics.tempering import refine

_PARTING_MOVES = 4


@dataclass(frozen=True)
class Solution:
    """The assessed particles, and the move with which to make more: untuned if it has no step."""

    assessment: Assessment
    reference: Mixture
    kind: KernelName
    step_size: Tensor
    steps: int


class ParticleSolver(Solver):
    """Runs `solve` from the warm-up's reference, or from what is given in its place."""

    solution: Stored[Solution | None]
    weighted, takes_spins = False, True

    def __init__(
        self, target: Target, particles: int, option: str, warm_start: WarmStart, prior: Any = None
    ) -> None:
        super().__init__()
        require_memory(8 * 24 * particles * (target.dim + 4), option)
        self.target, self.warm_start, self.solution = target, warm_start, None
        if prior is not None:
            if warm_start not in (None, False):
                raise InputError("A prior takes the place of warm_start: give only one.")
            self.warm_start = Prior.of(prior, target)
            self.warm_start.require_cover(target)

    @abstractmethod
    def solve(self, found: WarmupResult, generator: torch.Generator, monitor: Monitor) -> Solution:
        """The method itself."""

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        found = warmed_up(self.warm_start, self.target, generator, monitor)
        solution = self.solve(found, generator, monitor)
        if isinstance(found.reference, Prior):
            # A prior cannot be stored, and is too wide to propose further draws from.
            fit = fit_one(solution.assessment.draws.x)
            solution = replace(solution, reference=fit, step_size=found.x.new_zeros(0))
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
        """Equally weighted draws from the particles, moved so that their copies part ways."""
        solved, x = self._solved(), self._resampled(n, generator).to(self.target.dtype)
        kernel = Kernel.shaped_like(solved.reference, solved.kind, x, solved.step_size)
        moves = _PARTING_MOVES * (1 if solved.kind == "hmc" else 4)
        tuned = kernel if len(solved.step_size) else None
        return Draws(refine(self.target, solved.reference, x, moves, generator, tuned))

    def _resampled(self, n: int, generator: torch.Generator) -> Tensor:
        draws = self._solved().assessment.draws
        return weights.equalise(draws.x, draws.log_weight_or_zeros(), n, generator)

    def _solved(self) -> Solution:
        if self.solution is None:
            raise RunError(f"{type(self).__name__} has not been run: call prepare() first.")
        return self.solution
