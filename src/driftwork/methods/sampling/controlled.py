"""The samplers that steer an SDE: their network, their paths and their weights."""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import torch
from torch import Tensor, nn

from driftwork.core.errors import InputError
from driftwork.core.launcher import EAGER
from driftwork.core.method import SILENT, Monitor
from driftwork.core.options import Count, Function, Keywords, Positive
from driftwork.core.random import normal
from driftwork.core.results import Assessment, Draws
from driftwork.core.state import Stored
from driftwork.core.target import Target
from driftwork.devices.memory import require_memory
from driftwork.methods.sampling.learned import LearnedSampler
from driftwork.methods.sampling.mixture_control import MAX_STEPS, MixtureControl, fitted_times
from driftwork.methods.sampling.processes import Brownian, ReferenceProcess
from driftwork.methods.sampling.warmup.exploration import WarmupResult
from driftwork.methods.sampling.warmup.given import Prior, PriorOption, warmed_up
from driftwork.methods.sampling.whitening import Whitened
from driftwork.metrics.evidence import weight_curves
from driftwork.nn.control import Activation, ControlNetwork
from driftwork.nn.own import own_network
from driftwork.numerics import sde
from driftwork.numerics.gaussians import log_normal

Score = bool | Literal["raw"] | None
MAX_SCORE, _BATCH = 100.0, 2048


@dataclass(frozen=True)
class Discretisation:
    """What is settled before training: the warm-up, the time grid, and whether to use the score."""

    warmup: WarmupResult
    times: Tensor
    scored: bool


@dataclass(frozen=True)
class Rollout:
    """This rank's paths and, for all ranks' paths, the two terms of log w.

    Attributes:
        log_ratio: log dP⁰/dPᵘ, which is differentiable in the network.
        reward: The rest. It is −inf where the target is zero.
    """

    paths: sde.Paths
    log_ratio: Tensor
    reward: Tensor

    @property
    def log_weight(self) -> Tensor:
        """log w, made finite for a loss: a path with no weight is a nat below the worst."""
        return floored(self.log_ratio + self.reward, self.log_ratio)

    @property
    def curves(self) -> dict[str, Tensor]:
        """The batch's ELBO, log Z and ESS."""
        return weight_curves(self.log_ratio + self.reward)


class SDESampler(LearnedSampler):
    """A control u steers a reference process P⁰ so that x = μ + L z follows the target at its end.

    μ and L Lᵀ are the warm-up's moments. For any control and any time grid, Z is the mean of

        w = ρ(x) det L / N(z; 0, I) · dP⁰/dPᵘ.

    Args:
        paths: In each update.
        time_steps: None: from 24 to 160, by how narrow the modes are; 100 with no warm-up.
        sigma: Multiplies L. With no warm-up, it is the standard deviation at which P⁰ ends.
        width, depth, activation, linear: Of the built-in `ControlNetwork`.
        module, kwargs: Your network, made as `module(d, **kwargs)`. It takes the share of the
            steps that are done `(n, 1)` and z `(n, d)`, and returns u `(n, d)`.
        process: A `ReferenceProcess`. By default it is `Brownian`.
        prior: A torch distribution of x, in which the paths start. It must be positive everywhere.
        shared: `whiten`, `lr` and `warm_start`, as for `LearnedSampler`.
    """

    layout: Stored[Discretisation | None]
    capturable = True
    score: Score = False

    def __init__(
        self,
        target: Target,
        *,
        paths: Count = 256,
        time_steps: Count | None = None,
        sigma: Positive = 1.0,
        width: Count = 64,
        depth: Count = 3,
        activation: Activation = "silu",
        linear: bool = True,
        module: Function = None,
        kwargs: Keywords = None,
        process: ReferenceProcess | None = None,
        prior: PriorOption = None,
        **shared: Any,
    ) -> None:
        super().__init__(target, **shared)
        if paths < 2:
            raise InputError("model.paths must be at least 2.")
        size = 24 * paths * (time_steps or MAX_STEPS) * target.dim
        require_memory(size, "model.paths × time_steps")
        require_memory(4 * width * depth * (5 * width + 8 * _BATCH), "model.width × depth")
        self.paths, self.time_steps, self.sigma = paths, time_steps, sigma
        self.prior = None if prior is None else Prior.of(prior, target)
        # A start with a density takes half of Brownian motion's variance.
        self.process = process or Brownian(0.5**0.5 if self.prior else 0.0)
        if self.prior:
            self.prior.require_cover(None)
            if not self.process.spread:
                raise InputError("A process that starts at a point takes no prior.")
        if module is None and not kwargs:
            gated = self.warm_start is not False if self.score is None else bool(self.score)
            self.set_network(ControlNetwork(target.dim, width, depth, activation, linear, gated))
        else:
            self.score, z = False, torch.zeros(target.dim + 2, target.dim)
            self.set_network(own_network(module, kwargs, (target.dim,), (z[:, :1], z), z.shape))
        self.layout = None
        self.restored()

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        if self.warm_start is not False:
            found = warmed_up(self.warm_start, self.target, generator, monitor)
            self.layout = self.discretise(found, Whitened(self.target, found.reference, self.sigma))
            self.restored()

    def discretise(self, found: WarmupResult, space: Whitened) -> Discretisation:
        # Each component's widths, narrowed by what the target's own curvature says where there
        # is only one: a single Gaussian says nothing of the wells inside it.
        mixture = space.mixture(found.reference)
        variances = torch.linalg.svdvals(mixture.scale).square()
        if len(variances) == 1:
            variances = 1 / space.information(found.x)[None]
        times = fitted_times(variances.clamp(1e-7, 1e7), mixture.log_weight.exp(), self.time_steps)
        # The score costs a target evaluation at every step. It adds little to a close fit,
        # or to a mixture with enough components to follow the target's shape by itself.
        useful = not found.close and len(variances) < 4
        return Discretisation(found, times, useful if self.score is None else bool(self.score))

    def restored(self) -> None:
        layout, reference = self.layout, self.reference
        self.space = Whitened(self.target, reference, self.sigma)
        self.prior_space = self.prior and Whitened(self.prior.density, reference, self.sigma)
        even = torch.linspace(0, 1, (self.time_steps or 100) + 1, dtype=torch.float64)
        self.times = layout.times if layout else even
        self.scored = layout.scored if layout else bool(self.score)
        self.guide = self.process.guide(reference and self.space.mixture(reference), self.times)
        self._chains: dict[Any, sde.Process] = {}

    @property
    def warmup(self) -> WarmupResult | None:
        return self.layout.warmup if self.layout else None

    @property
    def noise_size(self) -> int:
        """The standard normals that make one draw."""
        return (len(self.times) - (not self.process.spread)) * self.target.dim

    def rollout(
        self, generator: torch.Generator, n: int | None = None, reparameterise: bool = False
    ) -> Rollout:
        """Simulate `n` paths, or `self.paths`, with log-weights to build a loss from.

        Args:
            reparameterise: Hold the noise fixed, and differentiate through the simulation, as the
                reverse KL does. By default the paths are held fixed, as for the log-variance.
        """
        chain, control = self.steer(self.network)
        start = self.start(n or self.paths, generator)
        paths = sde.simulate(chain, control, start, generator, True, differentiable=reparameterise)
        if reparameterise:
            return Rollout(paths, *map(self.team.join, (paths.log_ratio, self.reward(paths))))
        return self.weighed(control, paths)

    @torch.no_grad()
    def draw(self, n: int, generator: torch.Generator) -> Draws:
        return self._in_batches(lambda m: self.ends(self.start(m, generator), generator), n, _BATCH)

    @torch.no_grad()
    def reverse_log_weight(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """Log-weights of paths that end at `x`. Under the target their mean is at least log Z."""
        return torch.cat([self.log_weight_to(self.average, p, generator) for p in x.split(512)])

    def assess(self, n: int, generator: torch.Generator) -> Assessment:
        sizes = {"time_steps": len(self.times) - 1, "noise_size": self.noise_size}
        return replace(found := super().assess(n, generator), figures=found.figures | sizes)

    def standalone(self, flat: Target) -> nn.Module:
        """From standard normals `(n, noise_size)` to draws and their log q, on the CPU.

        Args:
            flat: Has the target's score and the value zero, so that log w is −log q.
        """
        if self.prior:
            raise InputError("A sampler that starts in a model.prior cannot be exported.")
        sampler = copy.deepcopy(self, {id(self.target): flat, id(self.launcher): None}).cpu()
        del sampler.network
        sampler.set_extra_state(self.get_extra_state())
        return _Standalone(sampler)

    def start(self, n: int, generator: torch.Generator) -> Tensor:
        like, shape, spread = self._here, (n, self.target.dim), self.process.spread
        if self.prior:
            if self.launcher is not EAGER:
                raise InputError("hardware.graphs=true cannot capture the draws of a model.prior.")
            return self.whitened(self.prior.sample(n, self.space.mean, generator))
        return spread * normal(shape, like, generator) if spread else like.new_zeros(shape)

    def chain(self, steps: int | None = None) -> sde.Process:
        """P⁰, or its first `steps`, sent to the device once."""
        if (key := (steps, self._here.dtype, self._here.device)) not in self._chains:
            times = self.times[: steps and steps + 1]
            self._chains[key] = self.process.chain(times).to(self._here)
        return self._chains[key]

    def steer(self, network: nn.Module) -> tuple[sde.Process, sde.Control]:
        like, steps = self._here, len(self.times) - 1
        # The network's clock counts steps, so that it resolves the short ones as well as the long.
        clock = torch.arange(steps, dtype=like.dtype, device=like.device) / steps
        feature = self.feature if self.scored else self.guide
        return self.chain(), sde.Control.of(network, clock, feature)

    def feature(self, step: int, z: Tensor) -> Tensor:
        """The guide's control and, beside it, what that lacks of the best control at t = 1."""
        guided = self.guide(step, z) if self.guide else torch.zeros_like(z)
        lack = self.space.reward_with_gradient(z)[1]
        if self.score == "raw":
            lack.sub_(z.detach())
        elif isinstance(self.guide, MixtureControl):
            lack.sub_(guided.detach())
        return torch.cat([guided, lack.clamp_(-MAX_SCORE, MAX_SCORE)], -1)

    def reward(self, paths: sde.Paths) -> Tensor:
        """The log-weight that `paths` would have as paths of P⁰."""
        reward = self.space.reward(paths.end)
        if paths.states is None:
            return reward
        if self.prior_space:
            z, spread = paths.states[0], self.process.spread
            start = log_normal(z / spread) - self.target.dim * math.log(spread)
            reward = reward + start - log_normal(z) - self.prior_space.reward(z)
        return reward + self.process.correction(self.chain(), paths.states)

    def ends(self, start: Tensor, noise: torch.Generator | Tensor) -> Draws:
        # Only a prior or a correction makes the weights depend on more than the ends.
        keep = bool(self.prior) or type(self.process).correction is not ReferenceProcess.correction
        paths = sde.simulate(*self.steer(self.average), start, noise, keep)
        return Draws(self.space.to_target(paths.end), paths.log_ratio + self.reward(paths))

    def weighed(self, control: sde.Control, paths: sde.Paths) -> Rollout:
        log_ratio = sde.differentiable_log_ratio(self.chain(), control, paths)
        return Rollout(paths, self.team.join(log_ratio), self.team.join(self.reward(paths)))

    def paths_to(self, control: sde.Control, x: Tensor, generator: torch.Generator) -> sde.Paths:
        states = self.process.states_to(self.chain(), self.whitened(x), generator)
        return sde.along(self.chain(), control, states)

    def log_weight_to(self, network: nn.Module, x: Tensor, generator: torch.Generator) -> Tensor:
        chain, control = self.steer(network)
        paths = self.paths_to(control, x, generator)
        return sde.differentiable_log_ratio(chain, control, paths) + self.reward(paths)

    def whitened(self, x: Tensor) -> Tensor:
        return self.space.from_target(x.to(self.space.mean)).to(self._here)


class _Standalone(nn.Module):
    def __init__(self, sampler: SDESampler) -> None:
        super().__init__()
        self.sampler, self.noise_size = sampler, sampler.noise_size

    def forward(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        sampler, spread = self.sampler, self.sampler.process.spread
        steps = noise.to(sampler._here).unflatten(1, (-1, sampler.target.dim)).transpose(0, 1)
        draws = sampler.ends(spread * steps[0], steps[1:] if spread else steps)
        return draws.x, -draws.log_weight_or_zeros()


def floored(log_weight: Tensor, log_ratio: Tensor) -> Tensor:
    """A path with no weight counts as worse than the worst, with the gradient of `log_ratio`."""
    lost = log_weight == -torch.inf
    worst = log_weight.detach().masked_fill(lost, torch.inf).min().nan_to_num(torch.nan, posinf=0.0)
    return torch.where(lost, worst - 1 + (log_ratio - log_ratio.detach()), log_weight)
