"""From rows of observation to features, and on to deterministic actions."""

import itertools
import math

import torch
from torch import Tensor, nn

from driftwork.core.environment import Spaces
from driftwork.core.errors import InputError

_FARTHEST = 10.0


class Normaliser(nn.Module):
    """Standardises the continuous entries by all that it has seen; the others become one-hot."""

    mean: Tensor
    variance: Tensor
    seen: Tensor
    factor: Tensor
    column: Tensor
    level: Tensor
    discrete: Tensor

    def __init__(self, spaces: Spaces, standardise: bool) -> None:
        super().__init__()
        self.standardise, self.mixed = standardise, any(spaces.counts)
        self.register_buffer("seen", torch.tensor(0))
        self.register_buffer("mean", torch.zeros(spaces.size))
        self.register_buffer("variance", torch.zeros(spaces.size))
        self.register_buffer("factor", torch.ones(spaces.size))
        features = [
            (column, start + level, count > 0)
            for column, (count, start) in enumerate(zip(spaces.counts, spaces.starts, strict=True))
            for level in range(count or 1)
        ]
        self.features = len(features)
        for name, values in zip(("column", "level", "discrete"), zip(*features), strict=True):  # noqa: B905
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        z = ((x - self.mean) * self.factor).clamp(-_FARTHEST, _FARTHEST) if self.standardise else x
        if not self.mixed:
            return z
        hot = (x.index_select(-1, self.column) == self.level).to(x.dtype)
        return torch.where(self.discrete, hot, z.index_select(-1, self.column))

    def observe(self, x: Tensor) -> None:
        self.seen += len(x)
        share = len(x) / int(self.seen)
        variance, mean = torch.var_mean(x, 0, correction=0)
        self.variance.lerp_(variance + (1 - share) * (mean - self.mean).square(), share)
        self.mean.lerp_(mean, share)
        # An entry that has never changed carries no information, so the networks do not see it.
        self.factor.copy_(torch.where(self.variance > 0, self.variance.rsqrt(), 0))


class QTable(nn.Module):
    """A value for each state and action. It has the shape of an ensemble of one."""

    values: Tensor
    starts: Tensor
    strides: Tensor

    def __init__(self, spaces: Spaces, most: int = 50_000_000) -> None:
        super().__init__()
        if not (spaces.choices and all(spaces.counts)):
            raise InputError(
                "A table of values needs discrete observations and actions. "
                "model=sac takes continuous ones too."
            )
        states = math.prod(spaces.counts)
        if states * spaces.choices > most:
            raise InputError(f"A table may have {most:,} values, and this needs more. Try sac.")
        strides = [*itertools.accumulate([1, *spaces.counts[:-1]], lambda a, b: a * b)]
        self.register_buffer("values", torch.zeros(states, spaces.choices))
        self.register_buffer("starts", torch.tensor(spaces.starts), persistent=False)
        self.register_buffer("strides", torch.tensor(strides), persistent=False)

    def index(self, x: Tensor) -> Tensor:
        return ((x.long() - self.starts) * self.strides).sum(-1)

    def at(self, x: Tensor, actions: Tensor) -> Tensor:
        return self.values[self.index(x), actions[:, 0].long()]

    def forward(self, x: Tensor) -> Tensor:
        return self.values[self.index(x)].unsqueeze(0)


class Policy(nn.Module):
    """The likeliest choice, or the squashed mean: rows of observation to rows of action."""

    def __init__(self, spaces: Spaces, features: nn.Module, network: nn.Module) -> None:
        super().__init__()
        self.spaces, self.features, self.network = spaces, features, network

    def forward(self, x: Tensor) -> Tensor:
        outputs = self.network(self.features(x)).mean(0)
        if self.spaces.choices:
            return outputs.argmax(-1, keepdim=True)
        return outputs[:, : self.spaces.action_size].tanh()

    @torch.no_grad()
    def act(self, x: Tensor) -> Tensor:
        """Actions in the environment's units, on the CPU, for rows of any dtype and device."""
        return self.spaces.actions(self(x.to(self.like)))

    @property
    def like(self) -> Tensor:
        return next(each for each in self.buffers() if each.is_floating_point())
