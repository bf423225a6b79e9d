"""A denoiser for identical particles that commutes with turning, mirroring and relabelling.

Its state is a vector of numbers for each pair. Pairs talk through their particles, as sums and as
sums of directions, and both are batched matrix products: there is no gather and no scatter.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from driftwork.core.particles import Particles

_STEPS, _WAVES = 24, 6


class PairNetwork(nn.Module):
    """Given x = x₀ + σ ε, the mean of -ε, and the covariance of ε. It starts as a Gaussian's.

    Attributes:
        spread: The standard deviation of a coordinate under the target.
        detail: The shortest length on which the target varies.
        marks: Distances between pairs, close together where the target has many.
    """

    spread: Tensor
    detail: Tensor
    marks: Tensor

    def __init__(
        self, particles: Particles, width: int, depth: int, head: nn.Module | None = None
    ) -> None:
        super().__init__()
        self.particles = particles
        for name, size in [("spread", ()), ("detail", ()), ("marks", (_STEPS,))]:
            self.register_buffer(name, torch.ones(size))
        self.level = nn.Sequential(
            nn.Linear(2 * _WAVES, 32), nn.SiLU(), nn.Linear(32, (2 * depth + 1) * width)
        )
        self.first = nn.Linear(_STEPS + 2, width, bias=False)
        self.layers = nn.ModuleList(_Layer(particles, width) for _ in range(depth))
        self.head, self.last = nn.SiLU() if head is None else head, nn.Linear(width, 3)
        nn.init.zeros_(self.last.weight)
        nn.init.zeros_(self.last.bias)

    @torch.no_grad()
    def suit(self, x: Tensor, score: Tensor) -> None:
        """Take the units from draws of the target and their scores."""
        self.spread.copy_(x.square().mean().sqrt())
        self.detail.copy_(score.square().mean(-1).median().rsqrt().clamp_max(self.spread))
        distances = self._between(x).norm(dim=-1).flatten().sort().values
        shares = torch.linspace(-2.5, 2.5, _STEPS).to(x).erf() / 2 + 0.5
        quantiles = distances[(shares * len(distances)).long()]
        even = torch.linspace(0, 1, _STEPS).to(x).square()
        self.marks.copy_(quantiles.lerp(quantiles[0].lerp(quantiles[-1], even), 0.5))

    def forward(self, x: Tensor, sigma: Tensor) -> Tensor:
        """`sigma` is `(n, 1)` or `(1, 1)`. Gives `(n, 1 + d, d)`: the mean above the covariance."""
        particles, between = self.particles, self._between(x)
        distance = between.norm(dim=-1, keepdim=True)
        direction = between / (distance + 0.1 * sigma.unsqueeze(-1) + 0.1 * self.detail)
        incidence = particles.incidence(x)
        rigidity = (direction.unsqueeze(-1) * incidence.unsqueeze(1)).flatten(2)
        links = torch.cat([incidence.abs().expand(x.shape[0], -1, -1), rigidity], -1)

        total, fine = sigma.square() + self.spread**2, sigma.square() + self.detail**2
        phases = (fine / total).log() / 6 * torch.arange(1, _WAVES + 1, device=x.device)
        first, *settings = (
            self.level(torch.cat([phases.sin(), phases.cos()], -1))
            .unsqueeze(1)
            .split(self.last.in_features, -1)
        )
        (gaps,) = torch.gradient(self.marks)
        sharpness = (gaps.square() + sigma.square()).rsqrt().unsqueeze(1)
        steps = ((distance - self.marks) * sharpness).tanh()
        close = functional.softplus((self.marks[0] - distance) * fine.rsqrt().unsqueeze(1))
        h = self.first(torch.cat([steps, distance * total.rsqrt().unsqueeze(1), close], -1)) + first
        for layer, gain, shift in zip(self.layers, settings[::2], settings[1::2], strict=True):
            h = layer(h, links, gain, shift)
        push, along, across = self.last(self.head(h.flatten(0, 1)).view_as(h)).unbind(-1)

        # Central forces are enough: a density that depends on distances alone has no others.
        joined = incidence @ particles.basis(x)
        rigidity = (joined.unsqueeze(-1) * direction.unsqueeze(2)).flatten(2)
        gain = sigma * (self.spread**2 / total / fine).sqrt()
        mean = gain * (push.unsqueeze(1) @ rigidity)[:, 0] - sigma / total * x
        plain = (across @ (joined.unsqueeze(1) * joined.unsqueeze(2)).flatten(1)).unflatten(
            1, (-1, 1, particles.count - 1, 1)
        ) * torch.eye(particles.space, device=x.device).unsqueeze(1)
        change = (rigidity.mT * along.unsqueeze(1)) @ rigidity
        change = (change + plain.view_as(change) / 2) * (gain.square() / 2).unsqueeze(-1)
        covariance = change + (self.spread**2 / total).unsqueeze(-1) * torch.eye(
            particles.dim, device=x.device
        )
        return torch.cat([mean.unsqueeze(1), covariance], 1)

    def _between(self, x: Tensor) -> Tensor:
        return (x @ self.particles.separator(x).T).unflatten(1, (self.particles.space, -1)).mT


class _Layer(nn.Module):
    def __init__(self, particles: Particles, width: int) -> None:
        super().__init__()
        self.count, self.space = particles.count, particles.space
        self.send = nn.Linear(width, width)
        self.turn = nn.Linear(width, width, bias=False)
        self.think = nn.Sequential(
            nn.Linear(2 * width, 2 * width), nn.SiLU(), nn.Linear(2 * width, 2 * width)
        )
        self.receive = nn.Linear(width, width)

    def forward(self, h: Tensor, links: Tensor, gain: Tensor, shift: Tensor) -> Tensor:
        own = functional.silu(torch.addcmul(shift, self.send(h), 1 + gain))
        nodes = (links.mT @ own).unflatten(1, (-1, self.count)) * (self.count - 1) ** -0.5
        vectors = self.turn(nodes[:, 1:])
        seen = torch.cat([nodes[:, 0], (vectors * nodes[:, 1:]).sum(1)], -1)
        scalars, gates = self.think(seen).unsqueeze(1).chunk(2, -1)
        reply = torch.cat([scalars, vectors * (1 + gates)], 1).flatten(1, 2)
        return h + self.receive(functional.silu(torch.baddbmm(h, links, reply)))
