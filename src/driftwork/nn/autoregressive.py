"""An autoregressive density whose conditionals are mixtures of Gaussians (Uria et al., 2013).

Its density takes one pass, and so does a draw, since each coordinate only adds to a running sum.
zuko's flows take a pass for each coordinate in one direction or the other.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from driftwork.numerics.gaussians import choose

MOST_BLOCKS, DEEP_UP_TO = 64, 16
# A component that strays farther, or is wider, makes rare draws at which the target is nothing.
_FARTHEST, _LOG_WIDTHS = 3.0, (-4.0, 0.3)


class Autoregressive(nn.Module):
    """q(k, u): a region k, and a point u `(n, d)` of about unit scale. It starts near N(0, I).

    u is first mapped linearly, so that the axes can turn. Each coordinate, less a shift and over a
    scale, then follows its mixture. Above 64 dimensions, neighbouring ones are drawn together.

    Attributes:
        reach: `(d, d)`: how far u can move before the density changes by a nat. It is the unit of
            the linear map's weights, as `unit` is of the shifts; or they could not resolve a neck.
        heavy: 1 for a coordinate r whose mixture is of asinh(a r) / a, which has heavy tails.
        absent: -inf for each region that there is room for but no need of.
    """

    reach: Tensor
    unit: Tensor
    heavy: Tensor
    absent: Tensor
    earlier: Tensor

    def __init__(
        self, dim: int, regions: int, width: int, components: int, own: Any = None
    ) -> None:
        super().__init__()
        self.dim, self.size = dim, -(-dim // MOST_BLOCKS)
        self.blocks = blocks = -(-dim // self.size)
        padded, self.components, self.deep = blocks * self.size, components, blocks <= DEEP_UP_TO
        earlier = torch.arange(padded) // self.size < torch.arange(blocks).unsqueeze(-1)
        self.register_buffer("earlier", earlier.float(), persistent=False)
        self.register_buffer("reach", torch.eye(dim))
        self.register_buffer("unit", torch.ones(padded, 1))
        self.register_buffer("heavy", torch.zeros(padded, 1))
        self.register_buffer("absent", torch.zeros(regions))
        self.logits = nn.Parameter(torch.zeros(regions))
        self.turn = nn.Parameter(torch.zeros(dim, dim))
        self.centre = nn.Parameter(torch.zeros(dim, 1))
        self.tail = nn.Parameter(torch.zeros(padded, 1))
        self.conditioner = Conditioner(padded, blocks, regions, width, components, own)

    def log_density(self, u: Tensor, region: Tensor) -> Tensor:
        net, matrix, everything = self.conditioner, self._matrix(), slice(None)
        z = self._padded(torch.addmm(self.reach @ self.centre, matrix, u.T))
        sums = (net.first * self.earlier.unsqueeze(1)).flatten(0, 1) @ squashed(z)
        outputs = net(sums.unflatten(0, (self.blocks, -1)), self.earlier @ z.square(), region)
        shift, log_scale, logit, mean, log_std = self._split(outputs, everything)
        a = self._tail(everything)
        r = a * ((z - shift) * (-log_scale).exp()).clamp(-1e12, 1e12)
        distance = ((r.asinh() / a).unsqueeze(1) - mean) * (-log_std).exp()
        mixed = _logsumexp(logit - log_std - distance.square() / 2) - _logsumexp(logit)
        each = (mixed - log_scale - r.square().log1p() / 2)[: self.dim]
        constant = torch.linalg.slogdet(matrix)[1] - self.dim / 2 * math.log(math.tau)
        return each.sum(0) + constant + self.log_shares()[region]

    def log_shares(self) -> Tensor:
        return (self.logits + self.absent).log_softmax(0)

    def draw(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Regions and points, from standard normals `(n, 2 d + 1)`."""
        net, drawn = self.conditioner, []
        region = choose(self.log_shares().exp().unsqueeze(0), noise[:, -1])
        luck, normal = (self._padded(each) for each in noise.T[:-1].chunk(2))
        level = torch.special.ndtr(luck).unsqueeze(1)
        squares = torch.zeros_like(luck[:1])
        sums = (net.first[:, :1] @ squares).unsqueeze(0)
        for block in range(self.blocks):
            rows = slice(block * self.size, (block + 1) * self.size)
            outputs = net(sums, squares, region, slice(block, block + 1))
            shift, log_scale, logit, mean, log_std = self._split(outputs, rows)
            chosen = (logit.softmax(1).cumsum(1)[:, :-1] <= level[rows]).sum(1, keepdim=True)
            y = mean.gather(1, chosen)[:, 0] + log_std.gather(1, chosen)[:, 0].exp() * normal[rows]
            a = self._tail(rows)
            drawn.append(z := shift + log_scale.exp() * (a * y).sinh() / a)
            sums, squares = sums + net.first[:, rows] @ squashed(z), squares + z.square().sum(0)
        z = torch.cat(drawn)[: self.dim] - self.reach @ self.centre
        return region, (torch.linalg.inv(self._matrix().double()).to(z.dtype) @ z).T

    @torch.no_grad()
    def set_reach(self, reach: Tensor) -> None:
        """Change the units of the linear map, and leave the map as it is."""
        for weights in (self.turn, self.centre):
            weights.copy_(torch.linalg.solve(reach, (self.reach @ weights).to(reach)))
        self.reach.copy_(reach)

    @torch.no_grad()
    def start_at(self, chosen: Tensor, logit: Tensor, mean: Tensor, log_std: Tensor) -> None:
        """Give the `chosen` coordinates of an untrained network these mixtures, one in each row."""
        scale = (1.2 * mean.abs().amax(1, keepdim=True) / _FARTHEST).clamp_min(1)
        mean, log_std = _FARTHEST * (mean / scale / _FARTHEST).atanh(), log_std - scale.log()
        rows = [torch.zeros_like(scale), scale.log(), logit, mean, log_std.clamp(*_LOG_WIDTHS)]
        start = self.conditioner.start.view(self.blocks * self.size, -1)
        start[: self.dim][chosen] = torch.cat(rows, 1)

    def _matrix(self) -> Tensor:
        identity = torch.eye(self.dim, dtype=self.turn.dtype, device=self.turn.device)
        return torch.addmm(identity, self.reach, self.turn, alpha=self.dim**-0.5)

    def _padded(self, rows: Tensor) -> Tensor:
        return functional.pad(rows, (0, 0, 0, self.blocks * self.size - self.dim))

    def _tail(self, rows: slice) -> Tensor:
        return 2 * (self.tail[rows] - 1).sigmoid() * self.heavy[rows] + 1e-3

    def _split(self, outputs: Tensor, rows: slice) -> tuple[Tensor, ...]:
        """The shift, the log-scale, and the logit, mean and log-width of each component."""
        outputs = outputs.unflatten(1, (self.size, -1)).flatten(0, 1)
        sizes = [1, 1, *[(outputs.shape[1] - 2) // 3] * 3]
        shift, log_scale, logit, mean, log_std = outputs.split(sizes, 1)
        return (
            shift[:, 0] * self.unit[rows],
            log_scale[:, 0].clamp(-20, 20),
            logit,
            _FARTHEST * (mean / _FARTHEST).tanh(),
            log_std.clamp(*_LOG_WIDTHS),
        )


class Conditioner(nn.Module):
    """Rows come last: on a CPU, sums over a short last axis are slow.

    Attributes:
        hidden: The user's layers, made by `own(width, width)`, in place of the built-in ones.
        tied: For a log-density with terms f(w · u), each shift is to first order a sum over those
            terms of its own entry of w. So the first layer's weights also serve as the last's.
    """

    def __init__(
        self, dim: int, blocks: int, regions: int, width: int, components: int, own: Any
    ) -> None:
        super().__init__()
        self.hidden = own and own(width, width)
        size = dim // blocks
        self.first = nn.Parameter(torch.randn(width, dim) / dim**0.5)
        self.bias = nn.Parameter(torch.randn(width).repeat(blocks, 1) / 2)
        self.radial = nn.Parameter(torch.zeros(width, 1))
        self.embedding = nn.Parameter(torch.randn(width, regions) / 2)
        deep = blocks <= DEEP_UP_TO and not own
        self.second = nn.Parameter(torch.randn(blocks, width, width) / width**0.5) if deep else None
        self.tied = nn.Parameter(torch.zeros(width, 1))
        self.last = nn.Parameter(torch.zeros(blocks, size * (2 + 3 * components), width))
        # Components that were alike would stay alike.
        mean = torch.linspace(-0.4, 0.4, components) * (components > 1)
        log_std = (1 - mean.square().mean()).log().expand(components) / 2
        start = torch.cat([torch.zeros(2 + components), mean, log_std])
        self.start = nn.Parameter(start.repeat(blocks, size))

    def forward(
        self, sums: Tensor, squares: Tensor, region: Tensor, blocks: slice = slice(None)
    ) -> Tensor:
        """`sums (blocks, width, n)` are the first layer's, over the earlier coordinates.

        Their summed `squares` are an input too: under heavy tails, they say how wide the rest are.
        """
        radius, bias = squares.log1p().unsqueeze(1) / 2, self.bias[blocks].unsqueeze(-1)
        h = torch.baddbmm(
            sums + self.embedding.index_select(1, region),
            torch.cat([bias, self.radial.expand_as(bias)], -1),
            torch.cat([torch.ones_like(radius), radius], 1),
        )
        if self.hidden is None:
            h = functional.silu(h)
        else:
            h = self.hidden(h.mT.flatten(0, 1)).view_as(h.mT).mT
        if self.second is not None:
            h = h + functional.silu(self.second[blocks] @ h)
        count, outputs, width = self.last.shape
        tied = (self.first * self.tied).T.reshape(count, -1, 1, width)[blocks]
        tied = functional.pad(tied, (0, 0, 0, outputs // tied.shape[1] - 1)).flatten(1, 2)
        last = tied.add(self.last[blocks], alpha=(1 if self.second is None else 3) / width**0.5)
        return torch.baddbmm(self.start[blocks].unsqueeze(-1), last, h)


def squashed(z: Tensor) -> Tensor:
    return 2 * (z / 2).asinh()


def _logsumexp(terms: Tensor) -> Tensor:
    """Over components, without the denormal numbers that are very slow on a CPU."""
    top = terms.detach().amax(1, keepdim=True)
    return (terms - top).clamp_min(-30).exp().sum(1).log() + top[:, 0]
