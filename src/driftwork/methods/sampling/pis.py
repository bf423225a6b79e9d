"""The path-integral sampler (Zhang and Chen, 2022).

A control steers Brownian motion from the origin, with unit variance at t = 1, so that its end point
z follows the whitened target. With x = μ + L z, each path's weight is

    log w = log ρ(x) + log det L - log N(z; 0, I) + log dP⁰/dPᵘ,

whose mean is Z for any control and any time grid. The control is the one that would be exact for
the warm-up's mixture, plus a network that learns the rest.
"""

import copy
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.method import SILENT, Learner, Monitor
from driftwork.core.options import Count, Positive, Share
from driftwork.core.results import Assessment, Draws
from driftwork.core.state import Stored
from driftwork.core.target import Target
from driftwork.devices.memory import require_memory
from driftwork.methods.sampling.guarded import assess_guarded
from driftwork.methods.sampling.mixture_control import MAX_STEPS, MixtureControl, fitted_times
from driftwork.methods.sampling.warmup.exploration import WarmupResult, warm_up
from driftwork.methods.sampling.whitening import Whitened
from driftwork.metrics.evidence import weight_curves, weight_metrics, weight_warnings
from driftwork.nn.average import update_average
from driftwork.nn.control import Activation, ControlNetwork
from driftwork.numerics import sde, weights
from driftwork.numerics.mixture import Mixture

_BATCH = 2048
_MAX_SCORE = 100.0


@dataclass(frozen=True)
class Discretisation:
    """What is settled before training: the warm-up, the time grid, and whether to use the score."""

    warmup: WarmupResult
    times: Tensor
    scored: bool


class PIS(Learner):
    """The options are described in `conf/model/pis.yaml`. It is also the engine of its family.

    Attributes:
        brownian: The passive chain is Brownian motion, for which the mixture's control is known.
        weighs_states: `reward` depends on the whole path.
    """

    layout: Stored[Discretisation | None]
    weighted = brownian = capturable = True
    weighs_states = False

    def __init__(
        self,
        target: Target,
        *,
        loss: Literal["log_variance", "kl"] = "log_variance",
        paths: Count = 256,
        time_steps: Count | None = None,
        replay: Share = 0.5,
        score: bool | None = None,
        whiten: bool = True,
        width: Count = 64,
        depth: Count = 3,
        activation: Activation = "silu",
        linear: bool = True,
        lr: Positive = 0.003,
    ) -> None:
        super().__init__()
        self.replayed = int(replay * paths) if whiten else 0
        if paths - self.replayed < 2:
            raise InputError("model.paths must leave at least 2 paths that are not replayed.")
        floats = target.dim * 6 + (width * depth * 2 if loss == "kl" else 0)
        require_memory(4 * paths * (time_steps or MAX_STEPS) * floats, "model.paths × time_steps")
        require_memory(4 * width * depth * (5 * width + 8 * _BATCH), "model.width × depth")
        self.target, self.objective, self.lr = target, loss, lr
        self.paths, self.time_steps, self.score, self.whiten = paths, time_steps, score, whiten
        gated = bool(score) or (score is None and whiten)
        self.network = ControlNetwork(target.dim, width, depth, activation, linear, gated)
        self.average = copy.deepcopy(self.network).requires_grad_(False)
        self._adopt(None)

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        if not self.whiten:
            return
        found = warm_up(self.target, generator, monitor)
        space = Whitened(self.target, found.reference)
        mixture = space.mixture(found.reference)
        # Each component's widths, narrowed by what the target's own curvature says where there
        # is only one: a single Gaussian says nothing of the wells inside it.
        variances = torch.linalg.svdvals(mixture.scale).square()
        if len(variances) == 1:
            z = space.from_target(found.x)
            variances = 1 / (space.reward_with_gradient(z)[1] - z).double().square().mean(0)[None]
        times = fitted_times(variances.clamp(1e-7, 1e7), mixture.log_weight.exp(), self.time_steps)
        # The score costs a target evaluation at every step. It adds little to a close fit,
        # or to a mixture with enough components to follow the target's shape by itself.
        useful = not found.close and len(variances) < 4
        self.space = space
        self._adopt(
            self.laid_out(
                Discretisation(found, times, useful if self.score is None else self.score)
            )
        )

    def laid_out(self, layout: Discretisation) -> Discretisation:
        return layout

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        process, control = self.steer(self.network)
        start = self.start(self.paths - self.replayed, generator)
        paths = sde.simulate(process, control, start, generator, keep=self.objective != "kl")
        if self.objective == "kl":
            own = paths.log_ratio + self.space.differentiable_reward(paths.end)
            loss = -weights.finite_mean(log_weight := self.team.join(own))
        else:
            log_ratio, log_weight = self.weighed(process, control, paths)
            loss = variance(log_weight, log_ratio)
        if self.layout and self.replayed:
            # The forward KL, on paths to the warm-up's draws, keeps every mode in view.
            warmup = self.layout.warmup
            reverse = self.log_weight_to(self.network, self.picked(warmup.x, generator), generator)
            # Rounding can carry a draw from the very edge of the support across it.
            loss = loss + 2 * (weights.finite_mean(reverse) - warmup.evidence.log_z)
        return loss, weight_curves(log_weight)

    def on_step(self, step: int) -> None:
        update_average(self.average, self.network, step)

    @torch.no_grad()
    def draw(self, n: int, generator: torch.Generator) -> Draws:
        x = self.target.origin().new_empty(n, self.target.dim)
        log_weight = x.new_empty(n, dtype=torch.float64)
        for points, weight in zip(x.split(_BATCH), log_weight.split(_BATCH), strict=True):
            z, weight[:] = self.ends(len(points), generator)
            points.copy_(self.space.to_target(z))
        return Draws(x, log_weight)

    @torch.no_grad()
    def reverse_log_weight(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """Log-weights of paths that end at `x`. Under the target their mean is at least log Z."""
        return torch.cat(
            [self.log_weight_to(self.average, part, generator) for part in x.split(512)]
        )

    @property
    def reference(self) -> Mixture | None:
        return self.layout.warmup.reference if self.layout else None

    def assess(self, n: int, generator: torch.Generator) -> Assessment:
        draws = self.draw(n, generator)
        if self.layout:
            warmup = self.layout.warmup
            found = assess_guarded(draws, self.reverse_log_weight, self.target, warmup, generator)
        else:
            log_weight = draws.log_weight_or_zeros()
            unchecked = "With model.whiten=false nothing checks that no mode was missed."
            warnings = [*weight_warnings(log_weight), unchecked]
            found = Assessment(draws, weight_metrics(log_weight), warnings)
        return replace(found, figures=found.figures | {"time_steps": len(self.times) - 1})

    def restored(self) -> None:
        self._adopt(self.layout)

    def _adopt(self, layout: Discretisation | None) -> None:
        self.layout = layout
        self.space = Whitened(self.target, layout.warmup.reference if layout else None)
        even = torch.linspace(0, 1, (self.time_steps or 100) + 1, dtype=torch.float64)
        self.times = layout.times if layout else even
        self.scored = layout.scored if layout else bool(self.score)
        self.guide = None
        self._processes: dict[Any, sde.Process] = {}
        if self.brownian and layout and len(layout.warmup.reference.mean) > 1:
            self.guide = MixtureControl(
                self.space.mixture(layout.warmup.reference), self.times[:-1]
            )

    def chain(self, times: Tensor) -> sde.Process:
        """The passive chain on this grid."""
        return sde.Process(times, times.diff())

    def start(self, n: int, generator: torch.Generator) -> Tensor:
        return self.network.frequencies.new_zeros(n, self.target.dim)

    def states_to(self, process: sde.Process, end: Tensor, generator: torch.Generator) -> Tensor:
        """Paths of the passive chain that end at `end`."""
        return sde.bridge_states(process, torch.zeros_like(end), end, generator)

    def reward(self, process: sde.Process, paths: sde.Paths) -> Tensor:
        """The log-weight of paths of the passive chain."""
        return self.space.reward(paths.end)

    def feature(self, step: int, z: Tensor) -> Tensor:
        """The guide's control and, beside it, what that lacks of the best control at t = 1."""
        guided = self.guide(step, z) if self.guide else torch.zeros_like(z)
        if not self.scored:
            return guided
        lack = self.space.reward_with_gradient(z)[1].sub_(guided.detach())
        return torch.cat([guided, lack.clamp_(-_MAX_SCORE, _MAX_SCORE)], -1)

    def process(self, steps: int) -> sde.Process:
        """The first `steps` of the chain, sent to the device once."""
        like = self.network.frequencies
        if (key := (steps, like.dtype, like.device)) not in self._processes:
            self._processes[key] = self.chain(self.times[: steps + 1]).to(like)
        return self._processes[key]

    def steer(self, network: ControlNetwork) -> tuple[sde.Process, sde.Control]:
        like, steps = network.frequencies, len(self.times) - 1
        # The network's clock counts steps, so that it resolves the short ones as well as the long.
        clock = torch.arange(steps, dtype=like.dtype, device=like.device) / steps
        feature = self.feature if self.scored or self.guide else None
        return self.process(steps), network.on_grid(clock, feature)

    def ends(self, n: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        """Draws in whitened coordinates, and their log-weights."""
        process, control = self.steer(self.average)
        start = self.start(n, generator)
        paths = sde.simulate(process, control, start, generator, keep=self.weighs_states)
        return paths.end, paths.log_ratio + self.reward(process, paths)

    def weighed(
        self, process: sde.Process, control: sde.Control, paths: sde.Paths
    ) -> tuple[Tensor, Tensor]:
        """The log-ratios and the log-weights of all ranks' paths, as functions of the control."""
        log_ratio = self.team.join(sde.differentiable_log_ratio(process, control, paths))
        return log_ratio, log_ratio + self.team.join(self.reward(process, paths))

    def paths_to(
        self, process: sde.Process, control: sde.Control, x: Tensor, generator: torch.Generator
    ) -> sde.Paths:
        return sde.along(process, control, self.states_to(process, self.whitened(x), generator))

    def log_weight_to(
        self, network: ControlNetwork, x: Tensor, generator: torch.Generator
    ) -> Tensor:
        process, control = self.steer(network)
        paths = self.paths_to(process, control, x, generator)
        return sde.differentiable_log_ratio(process, control, paths) + self.reward(process, paths)

    def picked(self, pool: Tensor, generator: torch.Generator) -> Tensor:
        size = (self.replayed,)
        return pool[torch.randint(len(pool), size, generator=generator, device=pool.device)]

    def whitened(self, x: Tensor) -> Tensor:
        return self.space.from_target(x.to(self.space.mean)).to(self.network.frequencies)


def variance(log_weight: Tensor, log_ratio: Tensor) -> Tensor:
    """The variance of the log-weights. A path with no weight counts as worse than the worst."""
    lost = log_weight == -torch.inf
    worst = log_weight.detach().masked_fill(lost, torch.inf).min().nan_to_num(torch.nan, posinf=0.0)
    return torch.where(lost, worst - 1 + (log_ratio - log_ratio.detach()), log_weight).var()
