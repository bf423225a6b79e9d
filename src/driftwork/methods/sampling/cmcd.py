"""Controlled Monte Carlo diffusions (Vargas et al., 2024), trained in pieces (Chen et al., 2025).

Annealed Langevin dynamics go from N(0, I) to the whitened target, with a learned +u forwards and
-u backwards. In training the paths are resampled between pieces, and each piece has a variance of
its own. Draws run the whole chain without resampling, so they are independent.
"""

import itertools
from dataclasses import replace
from typing import Annotated

import torch
from annotated_types import Ge
from torch import Tensor

from driftwork.core.options import Count, Positive
from driftwork.core.random import normal
from driftwork.core.target import Target
from driftwork.methods.sampling.pis import PIS, Discretisation, variance
from driftwork.metrics.evidence import weight_curves
from driftwork.nn.control import ControlNetwork
from driftwork.numerics import sde, weights
from driftwork.numerics.gaussians import log_normal

_STEEPEST, _LONGEST_STEP = 100.0, 0.2


class CMCD(PIS):
    """The options are described in `conf/model/cmcd.yaml`."""

    brownian = False

    def __init__(
        self,
        target: Target,
        *,
        pieces: Count = 4,
        paths: Annotated[int, Ge(2)] = 256,
        time_steps: Count = 48,
        width: Count = 64,
        lr: Positive = 0.003,
    ) -> None:
        super().__init__(
            target, paths=paths, time_steps=time_steps, replay=0.0, score=False, width=width, lr=lr
        )
        self.steps, self.pieces = time_steps, min(pieces, time_steps)

    def laid_out(self, layout: Discretisation) -> Discretisation:
        """Even steps in β, of a variance at which Langevin's steps are stable on the target."""
        z = self.space.from_target(layout.warmup.x)
        score = self.space.reward_with_gradient(z)[1] - z
        stiffest = score.double().square().mean(0).max()
        variance = (0.7 / stiffest).clamp_max(_LONGEST_STEP)
        return replace(layout, times=torch.arange(self.steps + 1).to(variance) * variance)

    def loss(self, generator: torch.Generator) -> tuple[Tensor, dict[str, Tensor]]:
        z, losses, total = self.start(self.paths, generator), [], []
        cuts = [self.steps * piece // self.pieces for piece in range(self.pieces + 1)]
        for first, last in itertools.pairwise(cuts):
            z, ratio, rise = self._piece(self.network, z, range(first, last + 1), generator)
            log_weight = self.team.join(ratio + rise)
            losses.append(variance(log_weight, self.team.join(ratio)))
            total.append(weight_curves(log_weight))
            z = z[weights.resample((ratio + rise).detach(), len(z), generator)]
        curves = {key: torch.stack([each[key] for each in total]) for key in total[0]}
        return torch.stack(losses).sum(), {
            "log_z": curves["log_z"].sum(),
            "ess": curves["ess"].min(),
        }

    def start(self, n: int, generator: torch.Generator) -> Tensor:
        return normal((n, self.target.dim), self.network.frequencies, generator)

    def ends(self, n: int, generator: torch.Generator) -> tuple[Tensor, Tensor]:
        levels = range(self.steps + 1)
        z, ratio, rise = self._piece(self.average, self.start(n, generator), levels, generator)
        return z, ratio + rise

    def log_weight_to(
        self, network: ControlNetwork, x: Tensor, generator: torch.Generator
    ) -> Tensor:
        _, ratio, rise = self._piece(
            network, self.whitened(x), range(self.steps, -1, -1), generator
        )
        return -(ratio + rise)

    def _piece(
        self, network: ControlNetwork, z: Tensor, levels: range, generator: torch.Generator
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Run through `levels`, up or down: the ends, log B/F, and the rise in the log-density."""
        clock = torch.arange(levels.start, levels.stop, levels.step, device=z.device) / self.steps
        learned, count = network.on_grid(clock.to(z.dtype)), len(levels) - 1
        process = self.process(count)

        def langevin(step: int, z: Tensor) -> Tensor:
            gradient = self.space.reward_with_gradient(z)[1].clamp(-_STEEPEST, _STEEPEST)
            return (levels[step] / self.steps * gradient - z) / 2

        def field(row: Tensor, z: Tensor, feature: Tensor | None) -> Tensor:
            assert feature is not None
            return feature.add(learned.field(row, z, None), alpha=levels.step)

        control = sde.Control(learned.table[:-1], field, feature=langevin)
        paths = sde.simulate(process, control, z, generator, keep=True)
        assert paths.states is not None and paths.features is not None
        pull = torch.cat([paths.features, langevin(count, paths.end)[None]])
        u = levels.step * learned.field(learned.table.unsqueeze(1), paths.states, None)
        move, v = paths.states.diff(dim=0), process.variance[:, None, None]
        forward, backward = move - v * (pull + u)[:-1], move + v * (pull - u)[1:]
        ratio = ((forward.square() - backward.square()) / (2 * v)).sum((0, 2))
        return (
            paths.end,
            ratio,
            self._log_prob(levels[-1], paths.end) - self._log_prob(levels[0], z),
        )

    def _log_prob(self, level: int, z: Tensor) -> Tensor:
        return log_normal(z) + level / self.steps * self.space.reward(z) if level else log_normal(z)
