"""The proposal for identical particles: a diffusion whose network has their symmetries.

Each step back through the noise is Gaussian, with the mean and the full covariance that the network
gives. The ratio of the noising chain's density to that of this chain is an exact importance weight.
"""

import copy
import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor, nn

from driftwork.core.random import normal, stream, uniform
from driftwork.core.results import Draws
from driftwork.core.state import Stateful, Stored
from driftwork.core.target import Target
from driftwork.devices.memory import require_memory
from driftwork.methods.sampling.distill.proposal import REFRESH, bound_curves
from driftwork.methods.sampling.warmup.exploration import WarmupResult
from driftwork.nn.average import update_average
from driftwork.nn.pairs import PairNetwork
from driftwork.numerics.mcmc import Kernel, states_of

_DEPTH, _PAIRS_AT_ONCE = 3, 16384
_MEASURE_EVERY, _MEASURED = 8 * REFRESH, 64


class Chain(nn.Module):
    """From standard normals `(n, (steps + 1) d)` to draws, and the log q of their paths."""

    def __init__(self, network: PairNetwork, steps: int) -> None:
        super().__init__()
        self.network, self.steps = network, steps
        self.noise_size = (steps + 1) * network.particles.dim

    def level(self, share: Tensor) -> Tensor:
        """From no noise to well past the target's spread, evenly in log(σ² + floor²)."""
        top = 2.5 * self.network.spread / self.floor
        return self.floor * (share * top.square().log1p()).expm1().sqrt()

    @property
    def floor(self) -> Tensor:
        return self.network.detail / 2

    def forward(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        first, *rest = noise.to(self.floor.dtype).chunk(self.steps + 1, -1)
        levels, width = self._levels()
        x = first * width
        log_q = self._start(first, width)
        for sigma, lower, z in zip(levels[:-1], levels[1:], rest, strict=True):
            mean, factor, added = self._step(x, sigma, lower)
            before, x = x, mean + added * (factor @ z.unsqueeze(-1))[..., 0]
            log_q = log_q + self._odds(z, factor, (before - x) / added)
        return x, log_q

    def backwards(self, x: Tensor, generator: torch.Generator) -> Tensor:
        """The log q of paths that are made by adding noise to `x`."""
        levels, width = self._levels()
        x, log_q = x.to(levels), x.new_zeros(len(x), dtype=torch.float64)
        for sigma, lower in zip(levels[:-1].flip(0), levels[1:].flip(0), strict=True):
            noise = normal(x.shape, x, generator)
            after, x = x, x + (sigma**2 - lower**2).sqrt() * noise
            mean, factor, added = self._step(x, sigma, lower)
            z = torch.linalg.solve_ex(factor, (after - mean) / added).result
            log_q = log_q + self._odds(z, factor, noise)
        return log_q + self._start(x / width, width)

    def _levels(self) -> tuple[Tensor, Tensor]:
        levels = self.level(torch.linspace(1, 0, self.steps + 1).to(self.floor))
        return levels, levels[0].hypot(self.network.spread)

    def _step(self, x: Tensor, sigma: Tensor, lower: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The mean, a factor of the covariance over that of the noise added, and that noise."""
        found, share = self.network(x, sigma.view(1, 1)), 1 - (lower / sigma).square()
        identity, spread = torch.eye(x.shape[1]).to(x), self.network.spread
        variance = identity.lerp(found[:, 1:], share)
        # A Newton step to its root, from that of a Gaussian target. Any factor keeps weights exact.
        root = (1 - share * sigma**2 / (sigma**2 + spread**2)).sqrt()
        factor = (variance / root + root * identity) / 2
        return x + share * sigma * found[:, 0], factor, sigma * share.sqrt()

    @staticmethod
    def _odds(z: Tensor, factor: Tensor, noise: Tensor) -> Tensor:
        return ((noise.square() - z.square()).sum(-1) / 2 - factor.slogdet()[1]).double()

    @staticmethod
    def _start(z: Tensor, width: Tensor) -> Tensor:
        return -(z.square() / 2 + width.log() + math.log(math.tau) / 2).double().sum(-1)


@dataclass(frozen=True)
class Chains:
    """The Markov chains that are learned from, and what was last measured of the network."""

    x: Tensor
    score: Tensor
    step_size: Tensor
    curves: dict[str, Tensor]


class Denoiser(Stateful):
    """Trains `network` by denoising score matching, and draws with its `average`."""

    buffer: Stored[Chains]

    def __init__(self, target: Target, width: int, batch_size: int, steps: int, own: Any) -> None:
        super().__init__()
        particles = target.particles
        assert particles
        pairs = math.comb(particles.count, 2)
        size = 8 * batch_size * pairs * (8 * _DEPTH * width + 4 * target.dim)
        require_memory(size, "model.width × batch_size")
        require_memory(
            8 * steps * target.dim * max(_PAIRS_AT_ONCE // pairs, 64), "model.time_steps"
        )
        self.target, self.batch_size = target, batch_size
        self.chunk = max(8, _PAIRS_AT_ONCE // pairs)
        self.network = PairNetwork(particles, width, _DEPTH, own and own(width, width))
        self.average = Chain(copy.deepcopy(self.network).requires_grad_(False), steps).eval()

    def begin(self, found: WarmupResult, generator: torch.Generator) -> None:
        score = self.target.with_score(found.x)[1]
        self.network.suit(found.x, score)
        self.average.network.load_state_dict(self.network.state_dict())
        self.buffer = Chains(found.x, score, found.x.new_full((1,), 0.1), {})
        self.after_step(0, generator.initial_seed())

    def loss(self, generator: torch.Generator) -> Tensor:
        buffer, n, like = self.buffer, self.batch_size, self.network.spread
        picks = torch.randint(len(buffer.x), (n,), generator=generator, device=like.device)
        strata = torch.arange(n, device=like.device).unsqueeze(-1)
        sigma = self.average.level((strata + 1 - uniform((n, 1), like, generator)) / n)
        noise = normal((n, self.target.dim), like, generator)
        found = self.network(buffer.x[picks].to(like) + sigma * noise, sigma)
        mean, covariance = found[:, 0], found[:, 1:]
        # Given x, both -ε and σ ∇log ρ(x₀) have the wanted mean. The latter is quiet at low noise.
        trust = 1 / (1 + (sigma / self.network.detail).square())
        miss = (-noise).lerp(sigma * buffer.score[picks].to(like), trust) - mean
        # Stein's identity gives the covariance from the same two.
        outer = (-noise - mean).detach().unsqueeze(2) * miss.detach().unsqueeze(1)
        wanted = (outer + outer.mT) / 2 + torch.diag_embed(trust.expand_as(mean))
        weight = 1 + (self.average.floor / sigma.clamp_min(self.average.floor / 20)).square()
        second = (covariance - wanted).square().sum(-1)
        return (weight * (miss.square() + 0.3 * weight * second)).mean()

    @torch.no_grad()
    def after_step(self, step: int, seed: int) -> None:
        if step:
            update_average(self.average.network, self.network, step)
        if step % REFRESH == 0:
            self._move(stream(seed, step, device=self.target.device))
        if step % _MEASURE_EVERY == 0:
            # The same noise each time, so that a change is the network's.
            generator = stream(seed, "measure", device=self.target.device)
            new = self.draw(_MEASURED, generator).log_weight_or_zeros()
            old = self.reverse_log_weight(self.buffer.x[:_MEASURED], generator)
            self.buffer = replace(self.buffer, curves=bound_curves(new, old))

    def draw(self, n: int, generator: torch.Generator) -> Draws:
        noise = normal((n, self.average.noise_size), self.network.spread, generator)
        x, log_q = self.average(noise)
        x = x.to(self.target.dtype)
        return Draws(x, (self.target(x) - log_q).nan_to_num(-torch.inf, neginf=-torch.inf))

    def reverse_log_weight(self, x: Tensor, generator: torch.Generator) -> Tensor:
        log_prob = self.target(x).double()
        return (log_prob - self.average.backwards(x, generator)).where(
            log_prob.isfinite(), log_prob
        )

    def metrics(self) -> dict[str, float]:
        return {"noise_size": self.average.noise_size}

    def standalone(self) -> nn.Module:
        return copy.deepcopy(self.average).cpu()

    def _move(self, generator: torch.Generator) -> None:
        evaluate = states_of(self.target)
        state = evaluate(self.buffer.x)
        scale = (self.network.detail * torch.eye(self.target.dim).to(state.x)).unsqueeze(0)
        # In units of the shortest length, a quarter turn would not get far.
        kernel = Kernel("hmc", 4 * scale.to(state.x), self.buffer.step_size)
        for _ in range(2):
            state, acceptance = kernel.move(evaluate, state, generator)
            kernel = kernel.tuned(acceptance, 0.5)
        self.buffer = Chains(state.x, state.score, kernel.step_size, self.buffer.curves)
