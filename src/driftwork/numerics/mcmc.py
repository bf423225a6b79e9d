"""The one set of MCMC kernels. MALA is HMC with one leap; Langevin is MALA that never rejects."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal

import torch
from torch import Tensor

from driftwork.core.random import normal, uniform
from driftwork.core.target import Target
from driftwork.numerics.mixture import Bernoulli, Mixture

ExactKind = Literal["hmc", "mala"]
KernelName = Literal["hmc", "mala", "langevin"]

_ACCEPTANCE = {"hmc": 0.7, "mala": 0.57, "langevin": 0.995}
_MAX_LEAPS = 12


@dataclass(frozen=True)
class State:
    """Points with their log-density and score, and whatever else should travel with them."""

    x: Tensor
    log_density: Tensor
    score: Tensor
    extras: tuple[Tensor, ...] = ()

    def _tensors(self) -> tuple[Tensor, ...]:
        return (self.x, self.log_density, self.score, *self.extras)

    def take(self, index: Tensor) -> "State":
        x, log_density, score, *extras = (each[index] for each in self._tensors())
        return State(x, log_density, score, tuple(extras))

    def accept(self, chosen: Tensor, proposal: "State") -> "State":
        x, log_density, score, *extras = (
            torch.where(chosen if new.ndim == 1 else chosen.unsqueeze(-1), new, old)
            for new, old in zip(proposal._tensors(), self._tensors(), strict=True)
        )
        return State(x, log_density, score, tuple(extras))


Evaluate = Callable[[Tensor], State]


def states_of(target: Target) -> Evaluate:
    """What a kernel needs in order to keep `target` invariant."""
    return lambda x: State(x, *target.with_score(x))


def metropolis(
    state: State, proposal: State, log_odds: Tensor, generator: torch.Generator
) -> tuple[State, Tensor]:
    """Accept each proposal with the chance min(1, exp(`log_odds`)), which is also returned."""
    chance = _chance(log_odds)
    return state.accept(uniform(chance.shape, chance, generator) < chance, proposal), chance


@dataclass(frozen=True)
class Kernel:
    """A gradient move with a preconditioner `scale (k, d, d)` and a `step_size (k,)` by region.

    With `regions`, each point draws one of its components to move by. The chance of drawing the
    same one on the way back enters the acceptance, so the move stays exact while it follows a
    funnel or a bend. Without, the points are cut into `k` equal blocks.
    """

    kind: KernelName
    scale: Tensor
    step_size: Tensor
    regions: Mixture | None = None

    @staticmethod
    def shaped_like(
        reference: Mixture, kind: KernelName, like: Tensor, step_size: Tensor | None = None
    ) -> "Kernel":
        """A kernel for a target that `reference` resembles."""
        if isinstance(reference, Bernoulli):
            return Gibbs(
                kind, reference.scale.to(like), like.new_ones(1), colours=reference.colours
            )
        regional = len(reference.mean) > 1 and kind != "langevin"
        scale = (reference.scale if regional else reference.moments()[1][None]).to(like)
        if step_size is None:
            step_size = like.new_full((len(scale),), scale.shape[-1] ** -0.25)
        return Kernel(kind, scale, step_size, reference if regional else None)

    @cached_property
    def typical_step(self) -> float:
        logs = self.step_size.double().log()
        return float((logs @ self.regions.log_weight.exp() if self.regions else logs.mean()).exp())

    @property
    def leaps(self) -> int:
        # A quarter turn takes a standard normal to an independent point.
        wanted = round(math.pi / 2 / self.typical_step)
        return min(max(wanted, 2), _MAX_LEAPS) if self.kind == "hmc" else 1

    def move(
        self, evaluate: Evaluate, state: State, generator: torch.Generator
    ) -> tuple[State, Tensor]:
        """One move of every point, and each region's mean acceptance (NaN if it is empty)."""
        n, k = len(state.x), len(self.scale)
        if self.regions is None:
            region = torch.arange(n, device=state.x.device) * k // n
            new, log_odds, acceptance = self._propose(evaluate, state, region, generator)
        else:
            shares = self.regions.log_shares(state.x)
            region, order = _categorical(shares, generator).sort(stable=True)
            new, log_odds, acceptance = self._propose(
                evaluate, state.take(order), region, generator
            )
            back = order.argsort()
            new = new.take(back)
            change = self.regions.log_shares(new.x) - shares
            log_odds = log_odds[back] + change.gather(0, region[back][None])[0]
        if self.kind == "langevin":
            return state.accept(log_odds.isfinite(), new), acceptance
        return metropolis(state, new, log_odds, generator)[0], acceptance

    def tuned(self, acceptance: Tensor, rate: float = 1.0) -> "Kernel":
        """The kernel with its step sizes moved towards the acceptance rate that suits its kind."""
        goal = _ACCEPTANCE[self.kind]
        change = ((1 - goal) / (1 - acceptance).clamp_min(1e-4)).log() / 3
        change = (change - 0.4 * (acceptance < goal / 2)).clamp_max(0.5).nan_to_num(0.0)
        return replace(self, step_size=(self.step_size * (rate * change).exp()).clamp(1e-9, 1.5))

    def _propose(
        self, evaluate: Evaluate, state: State, region: Tensor, generator: torch.Generator
    ) -> tuple[State, Tensor, Tensor]:
        """Leapfrog from points sorted by region: the ends, their log-odds, and the acceptance."""
        counts = region.bincount(minlength=len(self.scale))
        sizes = counts.tolist()
        step = self.step_size[region].unsqueeze(-1) * self._stretch(state.x, generator)
        momentum = normal(state.x.shape, state.x, generator)
        kinetic = momentum.square().sum(-1) / 2
        new, kick = state, step / 2
        for _ in range(self.leaps):
            momentum.addcmul_(kick, _times(new.score, self.scale, sizes))
            new, kick = evaluate(new.x.addcmul(step, _times(momentum, self.scale.mT, sizes))), step
        momentum.addcmul_(step / 2, _times(new.score, self.scale, sizes))
        log_odds = new.log_density - state.log_density + kinetic - momentum.square().sum(-1) / 2
        total = torch.zeros_like(self.step_size).index_add_(0, region, _chance(log_odds))
        return new, log_odds, total / counts

    def _stretch(self, x: Tensor, generator: torch.Generator) -> Tensor | float:
        if self.kind == "langevin":
            return 1.0
        # Varied steps break periodic orbits, and the few that are far shorter or longer
        # move the points that sit where the target is much narrower or wider than on average.
        jitter, chance, depth = uniform((3, len(x), 1), x, generator)
        return torch.where(chance < 0.15, (1.5 - 5 * depth).exp(), 0.7 + 0.6 * jitter)


@dataclass(frozen=True, kw_only=True)
class Gibbs(Kernel):
    """For spins, whatever the `kind`: each colour in turn is drawn afresh, given the others."""

    colours: Tensor

    def move(
        self, evaluate: Evaluate, state: State, generator: torch.Generator
    ) -> tuple[State, Tensor]:
        # A spin goes up if its local field exceeds a logistic variable.
        levels = uniform(state.x.shape, state.x, generator).logit_().mul_(0.5)
        for own in self._classes:
            spins = (state.score[:, own] > levels[:, own]).to(levels) * 2 - 1
            state = evaluate(state.x.index_copy(1, own, spins))
        return state, torch.ones_like(self.step_size)

    def tuned(self, acceptance: Tensor, rate: float = 1.0) -> "Gibbs":
        return self

    @cached_property
    def _classes(self) -> list[Tensor]:
        return [(self.colours == each).nonzero()[:, 0] for each in self.colours.unique()]


def _chance(log_odds: Tensor) -> Tensor:
    return log_odds.clamp_max(0).exp().nan_to_num(0.0)


def _categorical(log_shares: Tensor, generator: torch.Generator) -> Tensor:
    mass = log_shares.exp().cumsum(0)
    level = uniform(mass.shape[1:], mass, generator) * mass[-1]
    return (mass <= level).sum(0).clamp_max(len(mass) - 1)


def _times(x: Tensor, matrices: Tensor, sizes: list[int]) -> Tensor:
    if len(sizes) == 1:
        return x @ matrices[0]
    return torch.cat([rows @ each for rows, each in zip(x.split(sizes), matrices, strict=True)])
