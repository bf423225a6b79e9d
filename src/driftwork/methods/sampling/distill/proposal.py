"""A network, the points that it learns a target from, and its loss.

The loss is Jeffreys' divergence, KL(p‖q) + KL(q‖p), by importance sampling from a pool of particles
and of the network's own draws. The particles keep every mode in view, and the draws show where q
has too much mass. Each point's pull vanishes where q = p, wherever the points lie: so the
gradient's noise fades as the fit improves, and particles that are a little off do no harm.
"""

import copy
import math
from dataclasses import asdict, dataclass

import torch
from torch import Tensor, nn

from driftwork.core.random import normal, stream, uniform
from driftwork.core.results import Draws
from driftwork.core.state import Stateful, Stored, from_plain
from driftwork.core.target import Target
from driftwork.methods.sampling.distill.preconditioner import Preconditioner
from driftwork.nn.autoregressive import Autoregressive
from driftwork.nn.average import update_average
from driftwork.numerics import weights
from driftwork.numerics.mcmc import Kernel, states_of

REFRESH = 16
_CHUNK = 512
# Beyond this many nats, a point's own gradient is so steep that it would drown the others.
_WILD = 10.0


@dataclass(frozen=True)
class Points:
    """In preconditioned coordinates, with the target's log-density of (region, u) in float64."""

    u: Tensor
    region: Tensor
    log_prob: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "Points":
        return Points(self.u[rows], self.region[rows], self.log_prob[rows])

    def joined(self, other: "Points") -> "Points":
        pairs = zip(vars(self).values(), vars(other).values(), strict=True)
        return Points(*(torch.cat(pair) for pair in pairs))

    def log_weight(self, network: Autoregressive) -> Tensor:
        parts = zip(self.u.split(_CHUNK), self.region.split(_CHUNK), strict=True)
        log_weight = self.log_prob - torch.cat([network.log_density(*part) for part in parts])
        return log_weight.where(self.log_prob > -torch.inf, -torch.inf)


@dataclass(frozen=True)
class ReplayBuffer:
    """All that is learned from until the next refresh.

    Attributes:
        log_source: The log-density of the law that `pool` is drawn from.
        curves: `divergence` is the distance between the two bounds, without their wild points.
    """

    preconditioner: Preconditioner
    particles: Points
    step_size: Tensor
    pool: Points
    log_source: Tensor
    curves: dict[str, Tensor]


def bound_curves(new: Tensor, old: Tensor) -> dict[str, Tensor]:
    """From as many log-weights of the network's draws as of the target's particles."""
    log_z = weights.bridge(new, old)
    upper, lower = (torch.stack([old, new]) - log_z).clamp(-_WILD, _WILD).mean(-1)
    elbo, ess = weights.finite_mean(new), weights.ess(new)
    return {"divergence": upper - lower, "log_z": log_z, "elbo": elbo, "ess": ess}


class Proposal(Stateful):
    """Trains `network` on a replay buffer, and draws with its `average`."""

    buffer: Stored[ReplayBuffer]
    chunk = 4096

    def __init__(self, target: Target, network: Autoregressive, batch_size: int) -> None:
        super().__init__()
        self.target, self.network, self.batch_size = target, network, batch_size
        self.noise_size = 2 * target.dim + 1
        self.average = copy.deepcopy(network).requires_grad_(False).eval()

    def begin(self, preconditioner: Preconditioner, x: Tensor, generator: torch.Generator) -> None:
        """With the network as it now is, and equally weighted particles `x`."""
        self.average.load_state_dict(self.network.state_dict())
        step_size = Kernel.shaped_like(preconditioner.gate, "hmc", x).step_size
        self._refresh(
            preconditioner, self.located(preconditioner, x, generator), step_size, generator
        )

    def loss(self, generator: torch.Generator) -> Tensor:
        """J = ∫ (p − q) r, for r = log p/q. Since ∇r = −∇ log q and ∇q = q ∇ log q,

            ∇J = −∫ (p − q + q r) ∇ log q.

        `pull` is that bracket over the density of the pool, with two terms tamed far from the
        optimum: p is scaled by `_WILD` / r where r exceeds `_WILD`, and r becomes 4 asinh(r / 4).
        """
        buffer = self.buffer
        picks = torch.randint(
            len(buffer.log_source), (self.batch_size,), generator=generator, device=generator.device
        )
        batch, source = buffer.pool[picks], buffer.log_source[picks]
        log_q = self.network.log_density(batch.u, batch.region)
        log_p, fixed = batch.log_prob - buffer.curves["log_z"], log_q.detach()
        # A draw that the network has already left behind gets a bounded weight.
        p, q = (log_p - source).exp(), (fixed - source).clamp_max(1.5).exp()
        ratio = (log_p - fixed).clamp(-1e4, 1e4)
        pull = p * _WILD / ratio.clamp_min(_WILD) - q + q * 4 * (ratio / 4).asinh()
        divergence = (p - q) * ratio.clamp(-_WILD, _WILD)
        return (divergence - pull * (log_q - fixed)).mean()

    def after_step(self, step: int, seed: int) -> None:
        update_average(self.average, self.network, step)
        if step % REFRESH == 0:
            buffer, generator = self.buffer, stream(seed, step, device=self.target.device)
            self._refresh(buffer.preconditioner, buffer.particles, buffer.step_size, generator)

    @torch.no_grad()
    def drawn(
        self, preconditioner: Preconditioner, n: int, generator: torch.Generator
    ) -> tuple[Tensor, Points]:
        noise = normal((n, self.noise_size), self.network.turn, generator)
        region, u = self.average.draw(noise)
        x = preconditioner.place(u, region).to(self.target.dtype)
        return x, Points(u, region, self.target(x).double() + preconditioner.log_factor(x, region))

    def located(
        self, preconditioner: Preconditioner, x: Tensor, generator: torch.Generator
    ) -> Points:
        region, u = preconditioner.locate(x, generator)
        log_prob = self.target(x).double() + preconditioner.log_factor(x, region)
        return Points(u.to(self.network.turn), region, log_prob)

    def draw(self, n: int, generator: torch.Generator) -> Draws:
        x, points = self.drawn(self.buffer.preconditioner, n, generator)
        return Draws(x, points.log_weight(self.average))

    def reverse_log_weight(self, x: Tensor, generator: torch.Generator) -> Tensor:
        return self.located(self.buffer.preconditioner, x, generator).log_weight(self.average)

    def metrics(self) -> dict[str, float]:
        return {"regions": len(self.buffer.preconditioner.mean), "noise_size": self.noise_size}

    def standalone(self) -> nn.Module:
        return _Standalone(self)

    @torch.no_grad()
    def _refresh(
        self,
        preconditioner: Preconditioner,
        particles: Points,
        step_size: Tensor,
        generator: torch.Generator,
    ) -> None:
        """Draw afresh, and let the draws replace particles by Metropolis's rule."""
        n = len(particles.u)
        pool = particles.joined(self.drawn(preconditioner, n, generator)[1])
        log_weight = pool.log_weight(self.average)
        old, new = log_weight.chunk(2)
        curves = bound_curves(new, old)
        log_q = pool.log_prob - log_weight
        if (lost := pool.log_prob == -torch.inf).any():
            log_q[lost] = self.average.log_density(pool.u[lost], pool.region[lost]).double()
        source = torch.logaddexp(pool.log_prob - curves["log_z"], log_q) - math.log(2)
        taken = uniform((n,), new, generator).log() < new - old
        particles = pool[torch.arange(n, device=taken.device) + n * taken]
        moved, step_size = self._moved(preconditioner, particles[: n // 8], step_size, generator)
        particles = particles[n // 8 :].joined(moved)
        self.buffer = ReplayBuffer(preconditioner, particles, step_size, pool, source, curves)

    def _moved(
        self,
        preconditioner: Preconditioner,
        points: Points,
        step_size: Tensor,
        generator: torch.Generator,
    ) -> tuple[Points, Tensor]:
        """HMC takes particles to places that the network has not learned of."""
        evaluate = states_of(self.target)
        x = preconditioner.place(points.u, points.region).to(self.target.dtype)
        kernel = Kernel.shaped_like(preconditioner.gate, "hmc", x, step_size)
        state, acceptance = kernel.move(evaluate, evaluate(x), generator)
        moved = self.located(preconditioner, state.x, generator)
        # Rounding can carry a point from the very edge of the support across it.
        kept = torch.arange(len(x), device=x.device) + len(x) * moved.log_prob.isfinite()
        return points.joined(moved)[kept], kernel.tuned(acceptance, 0.5).step_size


class _Standalone(nn.Module):
    """From standard normals `(n, 2 d + 1)` to draws, and the log q that gives their weights."""

    def __init__(self, proposal: Proposal) -> None:
        super().__init__()
        self.noise_size = proposal.noise_size
        self.network = copy.deepcopy(proposal.average).cpu()
        self.preconditioner = from_plain(
            Preconditioner, asdict(proposal.buffer.preconditioner), torch.device("cpu")
        )

    def forward(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        region, u = self.network.draw(noise.to(self.network.turn.dtype))
        x = self.preconditioner.place(u, region)
        return x, self.network.log_density(u, region) - self.preconditioner.log_factor(x, region)
