"""A neural Schrödinger bridge."""

import copy
from dataclasses import dataclass, replace
from typing import Literal

import torch
from torch import Tensor, nn

from driftwork.core.method import SILENT, Learner, Monitor
from driftwork.core.options import Count, Function, Keywords, NonNegative, Positive
from driftwork.core.random import derive_seed, normal, stream, uniform
from driftwork.core.snapshots import Snapshots, Verdict
from driftwork.core.state import Stored
from driftwork.devices.memory import require_memory
from driftwork.methods.transport.base import TransportMethod
from driftwork.methods.transport.bridge import Bridge
from driftwork.nn.average import update_average
from driftwork.nn.feedback import OwnField
from driftwork.nn.mlp import ResidualMLP
from driftwork.numerics.sde import Control, Process, simulate
from driftwork.numerics.transport.bures import bridge_matrix, gaussian_map
from driftwork.numerics.transport.points import moments
from driftwork.numerics.weights import equalise

_ROUND, _PAIRS, _PROBES = 200, 8192, 256


@dataclass(frozen=True)
class Fitted:
    """The first axis of each tensor counts the two directions.

    Attributes:
        stretch, axes: The eigenvalues and eigenvectors of the Gaussian bridge's matrix.
        pairs: `(2, 2, n, d)`: the starts and ends that each direction learns from.
        probes: Where some fixed points went under fixed noise, a round ago.
        change: How far those have moved in that round, in standard deviations.
    """

    means: Tensor
    unit_length: float
    stretch: Tensor
    axes: Tensor
    pairs: Tensor
    seed: int
    probes: Tensor | None = None
    change: float = torch.inf


class BridgeMatching(TransportMethod, Learner):
    """Iterative Markovian fitting (Shi et al., 2023; Peluchetti, 2023).

    Each direction's drift minimises E w(t) |v(t, xₜ) - (x₁ - xₜ) / (1 - t)|² on Brownian bridges
    between pairs, which are made again by simulating the other direction. Points are centred, and
    in one unit for all columns. Override `initial_ends` or `drift_loss` to change those parts.

    Args:
        epsilon: The noise's variance over the whole time, as in `Bridge`.
        start: The first pairs are those of `Bridge`, or independent.
        gaussian: Add the networks to the drift of the bridge between two Gaussians.
        tolerance: Stop once a round moves the ends by fewer standard deviations than this.
        time_steps, width, batch_size, lr: Of the SDE, the default networks, and Adam.
        module, kwargs: Your network, made as `module(d, d, **kwargs)` for each direction, from
            `t (n, 1)` and `x (n, d)` to the drift `(n, d)`.
    """

    found: Stored[Fitted]

    def __init__(
        self,
        snapshots: Snapshots,
        *,
        epsilon: Positive | None = None,
        start: Literal["bridge", "independent"] = "bridge",
        gaussian: bool = True,
        tolerance: NonNegative = 0.015,
        time_steps: Count = 48,
        width: Count = 96,
        batch_size: Count = 256,
        lr: Positive = 0.002,
        module: Function = None,
        kwargs: Keywords = None,
    ) -> None:
        super().__init__(snapshots, epsilon)
        dim = snapshots.x.shape[1]
        require_memory(200 * (width + dim) * (width + batch_size), "model.width × batch_size")
        require_memory(1000 * time_steps, "model.time_steps")
        self.start, self.gaussian, self.tolerance = start, gaussian, tolerance
        self.time_steps, self.batch_size, self.lr = time_steps, batch_size, lr
        if module or kwargs:
            own = OwnField(module, kwargs, dim, dim, 1.0)
            self.networks = nn.ModuleList([own, copy.deepcopy(own)])
        else:
            self.networks = nn.ModuleList(ResidualMLP(dim, 0, width, 2) for _ in range(2))
        self.averages = copy.deepcopy(self.networks).requires_grad_(False)

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        sets, like = self.snapshots, next(self.parameters())
        (first, before), (second, after) = moments(sets.x, sets.a), moments(sets.y, sets.b)
        means, unit = torch.stack([first, second]), sets.variance() ** 0.5
        both = torch.stack([before, after])
        stretch, axes = torch.linalg.eigh(bridge_matrix(both, both.flip(0), self.epsilon))
        stretch = stretch.clamp(1e-3, 1e3) if self.gaussian else torch.ones_like(stretch)
        starts = [self._starts(each, _PAIRS, generator) for each in (sets, sets.reversed())]
        ends = self.initial_ends(starts, generator, monitor)
        # Each direction learns from pairs whose ends are real points.
        pairs = torch.stack([torch.stack([ends[1], starts[1]]), torch.stack([ends[0], starts[0]])])
        pairs = ((pairs - torch.stack([means, means.flip(0)]).unsqueeze(2)) / unit).to(like)
        seed = derive_seed(generator.initial_seed(), "pairs")
        self.found = Fitted(means, unit, stretch.to(like), axes.to(like), pairs, seed)

    def initial_ends(
        self, starts: list[Tensor], generator: torch.Generator, monitor: Monitor
    ) -> list[Tensor]:
        """The first coupling: partners for `starts`, which are points at t = 0 and at t = 1."""
        if self.start == "independent":
            return starts[::-1]
        (bridge := Bridge(self.snapshots, epsilon=self.epsilon)).prepare(generator, monitor)
        return [bridge.end(x, bool(way), generator) for way, x in enumerate(starts)]

    def drift_loss(self, t: Tensor, drift: Tensor, target: Tensor) -> Tensor:
        """The squared error, weighted down near t = 1, where the target's variance diverges."""
        return ((drift - target).square() * (1 - t) / (1 - t + self._noise * t)).mean()

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        pairs, n, losses = self.found.pairs, self.batch_size // 2 + 1, []
        for way, network in enumerate(self.networks):
            picks = torch.randint(pairs.shape[2], (n,), generator=generator, device=pairs.device)
            # Antithetic bridges cancel most of the noise.
            start, end = pairs[way][:, picks].repeat(1, 2, 1)
            t = uniform((n, 1), pairs, generator).repeat(2, 1) * 0.999
            noise = normal((n, pairs.shape[-1]), pairs, generator) * self._noise**0.5
            noise = torch.cat([noise, -noise]) * (t / (1 - t)).sqrt()
            z = start.lerp(end, t) + (1 - t) * noise
            losses.append(self.drift_loss(t, self._drift(network, way, t, z), end - start - noise))
        return (losses[0] + losses[1]) / 2, {}

    @torch.no_grad()
    def on_step(self, step: int) -> None:
        update_average(self.averages, self.networks, step)
        if step % _ROUND:
            return
        found, device = self.found, self.found.pairs.device
        generator, fixed = (stream(found.seed, each, device=device) for each in (step, "probes"))
        pairs = torch.stack([self._pairs(1 - way, _PAIRS, generator).flip(0) for way in (0, 1)])
        probes = torch.stack([self._pairs(way, _PROBES, fixed)[1] for way in (0, 1)])
        change = torch.inf
        if found.probes is not None:
            change = float((probes - found.probes).square().mean(-1).sqrt().median())
        self.found = replace(found, pairs=pairs, probes=probes, change=change)

    @property
    def converged(self) -> bool:
        return hasattr(self, "found") and self.found.change < self.tolerance

    def assess(self) -> Verdict:
        change = self.found.change
        metrics = {"epsilon": self.epsilon, "last_change": change, "converged": self.converged}
        warning = (
            f"The iteration has not converged: its last round moved the ends by {change:.2g} "
            "standard deviations. Resume it with more steps."
        )
        return metrics, [warning] * (not self.converged) + self.noise_warnings()

    @torch.no_grad()
    def move(self, x: Tensor, time: float, backward: bool, generator: torch.Generator) -> Tensor:
        found, way = self.found, int(backward)
        z = ((x - found.means[way]) / found.unit_length).to(found.pairs)
        gone = 1 - time if backward else time
        z = torch.cat([self._simulate(way, part, gone, generator) for part in z.split(_PAIRS)])
        return (found.means[0].lerp(found.means[1], time) + found.unit_length * z).to(x)

    @property
    def _noise(self) -> float:
        return self.epsilon / self.found.unit_length**2

    def _drift(self, network: nn.Module, way: int, t: Tensor, z: Tensor) -> Tensor:
        stretch, axes = self.found.stretch[way], self.found.axes[way]
        linear = (z @ axes * (stretch - 1) / (1 + t * (stretch - 1))) @ axes.T
        own = isinstance(network, OwnField)
        return linear + (network(t, z) if own else network(0.95 * t, z, z[:, :0]))

    def _starts(self, sets: Snapshots, n: int, generator: torch.Generator) -> Tensor:
        x = equalise(sets.x, sets.a.log(), n, generator)
        # With the moments of the whole set, a subset's sampling error is not learned.
        return gaussian_map(x, sets.x, None, sets.a)(x) if n == _PAIRS < len(sets.x) else x

    def _pairs(self, way: int, n: int, generator: torch.Generator) -> Tensor:
        sets, found = self.snapshots.reversed() if way else self.snapshots, self.found
        x = self._starts(sets, n, generator)
        z = ((x - found.means[way]) / found.unit_length).to(found.pairs)
        return torch.stack([z, self._simulate(way, z, 1.0, generator)])

    def _simulate(self, way: int, z: Tensor, until: float, generator: torch.Generator) -> Tensor:
        # Steps shorten towards the end, where a narrow set pulls hardest.
        times = until * (torch.linspace(0, torch.pi / 2, self.time_steps + 1).to(z)).sin()

        def field(t: Tensor, z: Tensor, _: Tensor | None) -> Tensor:
            return self._drift(self.averages[way], way, t, z) / self._noise

        process = Process(times, self._noise * times.diff())
        return simulate(process, Control(times[:-1, None, None], field), z, generator).end
