"""The sampler itself: two warm-ups, one to learn from and one to be checked against."""

import math
import statistics
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from driftwork.core.errors import InputError
from driftwork.core.method import SILENT, Monitor
from driftwork.core.options import Count, Function, Keywords, Natural, NonNegative, Positive
from driftwork.core.random import derive_seed
from driftwork.core.results import Assessment, Draws
from driftwork.core.state import Stored
from driftwork.core.target import Target
from driftwork.devices.memory import require_memory
from driftwork.methods.sampling.distill.denoiser import Denoiser
from driftwork.methods.sampling.distill.proposal import REFRESH, Proposal
from driftwork.methods.sampling.distill.start import started
from driftwork.methods.sampling.learned import LearnedSampler
from driftwork.methods.sampling.warmup.exploration import WarmupResult, warm_up
from driftwork.methods.sampling.warmup.given import WarmStart, warmed_up
from driftwork.methods.sampling.warmup.modes import MAX_MODES
from driftwork.metrics.evidence import disagreement
from driftwork.nn.autoregressive import DEEP_UP_TO, MOST_BLOCKS, Autoregressive
from driftwork.nn.flows import own_layers
from driftwork.nn.soap import Soap
from driftwork.numerics import weights

# A warm-up adds a few components to the modes that it lists.
_REGIONS = MAX_MODES + 16
_LEAST_REFRESHES, _PERSISTENCE = 60, 12


@dataclass(frozen=True)
class Progress:
    """`history` has the divergence at each refresh."""

    seen: WarmupResult
    unseen: WarmupResult
    seed: int
    history: list[float]


class Distill(LearnedSampler):
    """Anneal, then fit a density q to the particles by KL(p ‖ q) + KL(q ‖ p); see `Proposal`.

    Identical particles get a diffusion with their symmetries instead; see `Denoiser`.

    Args:
        tolerance: Stop once a third of the steps gains fewer nats than this. 0: never stop early.
        trial_steps: For each choice of coordinates. 0: a region for each component of the warm-up.
        width, components, batch_size: None: by the dimension. `components` Gaussians make up
            each coordinate's conditional.
        time_steps: Of the diffusion.
        module, kwargs: Your hidden layers, made as `module(width, width, **kwargs)`. They act on
            each coordinate's conditional, or on each pair of particles.
        lr, warm_start: As for `LearnedSampler`. With a `warm_start` there is no second warm-up.
    """

    progress: Stored[Progress]

    def __init__(
        self,
        target: Target,
        *,
        tolerance: NonNegative = 0.005,
        trial_steps: Natural = 96,
        width: Count | None = None,
        components: Count | None = None,
        batch_size: Count | None = None,
        lr: Positive = 0.004,
        time_steps: Count = 64,
        module: Function = None,
        kwargs: Keywords = None,
        warm_start: WarmStart = None,
    ) -> None:
        super().__init__(target, lr=lr, warm_start=warm_start)
        self.tolerance, self.trial_steps, own = tolerance, trial_steps, own_layers(module, kwargs)
        self.proposal: Proposal | Denoiser = (
            Denoiser(target, width or 32, batch_size or 256, time_steps, own)
            if target.particles
            else _autoregressive(target, width, components, batch_size, own)
        )

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        first = second = warmed_up(self.warm_start, self.target, generator, monitor)
        if self.warm_start is None:
            second = warm_up(self.target, generator, monitor, _PERSISTENCE, first)
        # The one that saw more mass has missed less.
        if second.evidence.log_z > first.evidence.log_z + 3 * second.evidence.stderr:
            first, second = second, first
        if isinstance(self.proposal, Denoiser):
            self.proposal.begin(first, generator)
        else:
            proposal = started(self.proposal, first, self.lr, self.trial_steps, generator, monitor)
            self.proposal.load_state_dict(proposal.state_dict())
        self.progress = Progress(first, second, derive_seed(generator.initial_seed(), "pool"), [])

    def start_from(self, state: dict[str, Any], same_problem: bool, *arguments: Any) -> None:
        """It keeps its regions and their coordinates, without which its weights mean nothing."""
        if not same_problem:
            raise InputError("distill can go on from init= only with the same density and options.")
        self.load_state_dict(state)
        self.progress.history.clear()

    def optimiser(self) -> torch.optim.Optimizer:
        return Soap(self.proposal.network.parameters(), self.lr)

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        return self.proposal.loss(generator), self.proposal.buffer.curves

    def on_step(self, step: int) -> None:
        self.proposal.after_step(step, self.progress.seed)
        if step % REFRESH == 0:
            self.progress.history.append(float(self.proposal.buffer.curves["divergence"]))

    @property
    def converged(self) -> bool:
        """Once the last third of the steps has gained little on the third before it."""
        history = self.progress.history if hasattr(self, "progress") else []
        third = len(history) // 3
        if third < 2 or not self.tolerance:
            return False
        before, now = map(statistics.fmean, (history[-2 * third : -third], history[-third:]))
        # A fit that has just been thrown off is given time to come back.
        stalled = -0.5 * before - self.tolerance < before - now < self.tolerance + 0.1 * now
        return (stalled and len(history) >= _LEAST_REFRESHES) or now < self.tolerance

    @torch.no_grad()
    def draw(self, n: int, generator: torch.Generator) -> Draws:
        return self._in_batches(lambda m: self.proposal.draw(m, generator), n, self.proposal.chunk)

    @torch.no_grad()
    def reverse_log_weight(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """The log-weights that draws at `x` would have. Under the target their mean is ≥ log Z."""
        parts = x.split(self.proposal.chunk)
        return torch.cat([self.proposal.reverse_log_weight(part, generator) for part in parts])

    @property
    def warmup(self) -> WarmupResult:
        return self.progress.seen

    def assess(self, n: int, generator: torch.Generator) -> Assessment:
        found, unseen = super().assess(n, generator), self.progress.unseen
        learned = weights.evidence(found.draws.log_weight_or_zeros())
        metrics = self.proposal.metrics()
        if unseen.evidence == self.warmup.evidence:
            return replace(found, figures=found.figures | metrics)
        reverse = self.reverse_log_weight(unseen.x, generator)
        metrics |= unseen.metrics("second_survey_") | {"log_z_upper": float(reverse.mean())}
        warnings = disagreement(learned, unseen.evidence, "a second, independent exploration")
        if (missed := (reverse > learned.log_z + math.log(n)).double().mean()) > 0.01:
            warnings.append(
                f"{missed:.0%} of the particles of a second, independent exploration lie where the "
                "sampler almost never goes: it has missed a mode or a tail."
            )
        return replace(found, figures=found.figures | metrics, doubts=found.doubts + warnings)

    def standalone(self, flat: Target) -> nn.Module:
        return self.proposal.standalone()


def _autoregressive(
    target: Target, width: int | None, components: int | None, batch_size: int | None, own: Any
) -> Proposal:
    dim, few = target.dim, target.dim <= DEEP_UP_TO
    width, batch_size = width or (64 if few else 128), batch_size or (512 if few else 256)
    components = components or (5 if dim <= 32 else 3)
    each = min(dim, MOST_BLOCKS) * width + 12 * components * dim
    size = 32 * each * max(batch_size, 1024) + 64 * each * (width + dim)
    require_memory(size, "model.width × components × batch_size")
    return Proposal(target, Autoregressive(dim, _REGIONS, width, components, own), batch_size)
