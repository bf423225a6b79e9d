"""Controlled Monte Carlo diffusions."""

import itertools
from typing import Any

import torch
from torch import Tensor, nn

from driftwork.core.errors import InputError
from driftwork.core.options import Count, Positive
from driftwork.core.results import Draws
from driftwork.core.target import Target
from driftwork.methods.sampling.controlled import MAX_SCORE, Discretisation, Rollout, SDESampler
from driftwork.methods.sampling.processes import ReferenceProcess
from driftwork.methods.sampling.warmup.exploration import WarmupResult
from driftwork.methods.sampling.whitening import Whitened
from driftwork.numerics import sde, weights
from driftwork.numerics.gaussians import log_normal

_LONGEST_STEP = 0.2


class CMCD(SDESampler):
    """Controlled Monte Carlo diffusions (Vargas et al., 2024): z' = z + v (∇ log π / 2 + u) + √v ξ.

    π goes geometrically from N(0, I), or the prior, to the target, and the backward chain has −u.
    The loss is Var log w. Draws run the whole chain without resampling, so they are independent.

    Args:
        pieces: In training the paths are resampled between so many pieces, and each piece has a
            variance of its own (Chen et al., 2025).
        step_size: v. None: as long as is stable at the warm-up's draws; 1 / K with no warm-up.
        time_steps, shared: As for `SDESampler`.
    """

    def __init__(
        self,
        target: Target,
        *,
        pieces: Count = 4,
        step_size: Positive | None = None,
        time_steps: Count = 48,
        **shared: Any,
    ) -> None:
        self.steps, self.pieces, self.step_size = time_steps, min(pieces, time_steps), step_size
        super().__init__(target, time_steps=time_steps, process=ReferenceProcess(), **shared)

    def discretise(self, found: WarmupResult, space: Whitened) -> Discretisation:
        variance = (0.7 / space.information(found.x).max()).clamp_max(_LONGEST_STEP)
        return Discretisation(found, torch.arange(self.steps + 1).to(variance) * variance, False)

    def restored(self) -> None:
        super().restored()
        if self.step_size:
            self.times = torch.arange(self.steps + 1).to(self.times) * self.step_size

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        z, pieces = self.start(self.paths, generator), []
        cuts = [self.steps * piece // self.pieces for piece in range(self.pieces + 1)]
        for first, last in itertools.pairwise(cuts):
            paths, ratio, rise = self._piece(self.network, z, range(first, last + 1), generator)
            pieces.append(Rollout(paths, self.team.join(ratio), self.team.join(rise)))
            z = paths.end[weights.resample((ratio + rise).detach(), len(z), generator)]
        curves = [each.curves for each in pieces]
        log_z, ess = (torch.stack([each[key] for each in curves]) for key in ("log_z", "ess"))
        loss = torch.stack([each.log_weight.var() for each in pieces]).sum()
        return loss, {"log_z": log_z.sum(), "ess": ess.min()}

    def rollout(
        self, generator: torch.Generator, n: int | None = None, reparameterise: bool = False
    ) -> Rollout:
        if reparameterise:
            raise InputError("CMCD differentiates its weights on fixed paths only.")
        z = self.start(n or self.paths, generator)
        paths, *terms = self._piece(self.network, z, range(self.steps + 1), generator)
        return Rollout(paths, *map(self.team.join, terms))

    def ends(self, start: Tensor, noise: torch.Generator | Tensor) -> Draws:
        paths, ratio, rise = self._piece(self.average, start, range(self.steps + 1), noise)
        return Draws(self.space.to_target(paths.end), ratio + rise)

    def log_weight_to(self, network: nn.Module, x: Tensor, generator: torch.Generator) -> Tensor:
        levels = range(self.steps, -1, -1)
        _, ratio, rise = self._piece(network, self.whitened(x), levels, generator)
        return -(ratio + rise)

    def _piece(
        self, network: nn.Module, z: Tensor, levels: range, noise: torch.Generator | Tensor
    ) -> tuple[sde.Paths, Tensor, Tensor]:
        """Run through `levels`, up or down: the paths, log B/F, and the rise in log π."""
        clock = torch.arange(levels.start, levels.stop, levels.step, device=z.device) / self.steps
        learned, count = sde.Control.of(network, clock.to(z.dtype)), len(levels) - 1
        chain = self.chain(count)

        def langevin(step: int, z: Tensor) -> Tensor:
            terms = self._terms(levels[step]) or [(0.0, self.space)]
            score = sum(
                power * space.reward_with_gradient(z)[1].clamp(-MAX_SCORE, MAX_SCORE)
                for power, space in terms
            )
            return (score - z) / 2

        def field(row: Tensor, z: Tensor, feature: Tensor | None) -> Tensor:
            assert feature is not None
            return feature.add(learned.field(row, z, None), alpha=levels.step)

        control = sde.Control(learned.table[:-1], field, feature=langevin)
        paths = sde.simulate(chain, control, z, noise, keep=True)
        assert paths.states is not None and paths.features is not None
        pull = torch.cat([paths.features, langevin(count, paths.end)[None]])
        u = levels.step * learned.field(learned.table.unsqueeze(1), paths.states, None)
        move, v = paths.states.diff(dim=0), chain.variance[:, None, None]
        ratio = sde.log_reversal(move - v * (pull + u)[:-1], move + v * (pull - u)[1:], v)
        return paths, ratio, self._log_prob(levels[-1], paths.end) - self._log_prob(levels[0], z)

    def _terms(self, level: int) -> list[tuple[float, Whitened]]:
        """π / N(0, I) as powers of the same ratio for the target and for the prior."""
        terms = [(level / self.steps, self.space), (1 - level / self.steps, self.prior_space)]
        return [(power, space) for power, space in terms if power and space]

    def _log_prob(self, level: int, z: Tensor) -> Tensor:
        return log_normal(z) + sum(power * space.reward(z) for power, space in self._terms(level))
