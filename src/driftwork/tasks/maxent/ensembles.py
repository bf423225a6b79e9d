"""Each kind of problem that can be tilted, as an `Ensemble`."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from driftwork.core.ensemble import Ensemble, Reward
from driftwork.core.errors import InputError
from driftwork.core.random import stream
from driftwork.core.results import Draws
from driftwork.core.target import Target
from driftwork.io.records import numbered
from driftwork.methods.control.paths import roll_out
from driftwork.methods.sampling.warmup.exploration import warm_up
from driftwork.numerics.tempering import refine
from driftwork.problems.data.snapshots import Side
from driftwork.problems.densities.base import Density
from driftwork.problems.system import System
from driftwork.tasks.densities.undefined import undefined_warnings

_DRAWS, _PATHS = 32_768, 20_000


def of_samples(side: Side, device: torch.device) -> Ensemble:
    x = torch.from_numpy(np.ascontiguousarray(side.values)).to(device)
    weight = torch.from_numpy(side.weight).to(device)
    return Ensemble(lambda *_: (Draws(x, weight.log()), []), x, side.names or numbered(x.shape[1]))


def of_density(density: Density, device: torch.device, dtype: torch.dtype | None) -> Ensemble:
    base = density.target(device, dtype)
    latest: list[Tensor] = []
    undefined: list[str] = []

    def draw(reward: Reward | None, generator: torch.Generator) -> tuple[Draws, list[str]]:
        def tilted(x: Tensor) -> Tensor:
            value, score = base.with_score(x)
            log_prob = value + (score * (x - x.detach())).sum(-1)
            return log_prob + reward(density.to_user(x)).to(x) if reward else log_prob

        target = Target(tilted, base.dim, dtype=base.dtype, device=device) if reward else base
        found = warm_up(target, generator)
        x = refine(target, found.reference, found.x.repeat(_DRAWS // len(found.x), 1), 6, generator)
        latest[:] = [x[:512]]
        if not reward and base.colours is None:
            undefined[:] = undefined_warnings(density, base, x[: len(found.x)])
        x = density.to_user(x)
        return Draws(x, -reward(x).detach() if reward else None), found.warnings + undefined

    @torch.no_grad()
    def escapes(reward: Reward) -> bool:
        if base.colours is not None:
            return False
        centre = latest[0].median(0).values
        rays = (centre + 4**k * (latest[0] - centre) for k in range(8))
        own, *far = (base(x) + reward(density.to_user(x)) for x in rays)
        return any((each > own.max() + 20).any() for each in far)

    example = density.to_user(base.origin().expand(base.dim + 2, -1))
    return Ensemble(draw, example, density.names, base.colours is None, escapes)


def of_paths(system: Any, device: torch.device, dtype: torch.dtype | None) -> Ensemble:
    if not isinstance(system, System):
        raise InputError("model=maxent tilts the paths of a system such as system=double_well.")
    given = system.dynamics(torch.zeros((), dtype=dtype or torch.float32, device=device))

    def draw(_: Reward | None, generator: torch.Generator) -> tuple[Draws, list[str]]:
        return Draws(roll_out(given, None, _PATHS, generator).states), []

    example = roll_out(given, None, 5, stream(0, device=device)).states
    return Ensemble(draw, example, system.names or numbered(len(given.start)))
