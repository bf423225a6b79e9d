"""A density as a run sees it."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from driftwork.config.overrides import require_known
from driftwork.core.memory import require_memory
from driftwork.core.method import Method, Sampler
from driftwork.core.random import stream
from driftwork.core.results import Draws
from driftwork.numerics import weights
from driftwork.problems.densities.base import Density
from driftwork.runs.case import Findings, Rows, Setup
from driftwork.runs.density.evaluation import evaluate
from driftwork.runs.sample_files import ARRAYS, write_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_POOL, _LEAST_POOL = 4, 2048
_MOST_ROWS = 100


class DensityCase:
    caveat = "No check can prove that every mode was found."
    formats: tuple[str, ...] = ARRAYS
    whole = True

    def __init__(self, setup: Setup) -> None:
        density: Density = setup.problem()
        self.density, self.given = density, density.target(setup.device, setup.dtype)
        self.names = density.names
        self.facts: dict[str, Any] = {"dim": density.dim}

    def counters(self) -> dict[str, int]:
        target = self.given
        return {"target_evaluations": target.evaluations, "nan_evaluations": target.undefined}

    def notes(self, totals: Mapping[str, float]) -> list[str]:
        if not totals.get("nan_evaluations"):
            return self.density.notes
        return [
            *self.density.notes,
            f"The density gave NaN, +inf or an error at {totals['nan_evaluations']:,} of the "
            f"{totals['target_evaluations']:,} points tried. They count as zero density.",
        ]

    def fingerprint(self, draws: Tensor | None = None) -> dict[str, Any]:
        """The density at a few points, which shows a change in any file that it reads."""
        x = torch.randn(12, self.density.dim, generator=stream(0, "fingerprint"))
        x = (x * torch.logspace(-1, 1, len(x)).unsqueeze(-1)).to(self.given.origin())
        x = x if draws is None else torch.cat([x, draws[:32]])
        return {"x": x.tolist(), "log_density": self._at(x.tolist())}

    def matches(self, fingerprint: Mapping[str, Any]) -> bool:
        rounding = 1e3 * max(torch.finfo(self.given.dtype).eps, self.density.resolution)
        return len(fingerprint["x"][0]) == self.density.dim and all(
            not math.isfinite(now)
            if then is None
            else math.isclose(now, then, rel_tol=max(rounding, 1e-6), abs_tol=1e-3)
            for now, then in zip(
                self._at(fingerprint["x"]), fingerprint["log_density"], strict=True
            )
        )

    def draw(
        self,
        method: Method,
        n: int,
        generator: torch.Generator,
        resample: bool,
        options: Mapping[str, Any],
    ) -> Draws:
        assert isinstance(method, Sampler)
        for key in options:
            require_known(key, ["n", "out", "seed", "resample", "trust"], " for a sampler")
        # Resampling from a larger pool makes repeats rare and the result close to the target.
        pool = max(_POOL * n, _LEAST_POOL) if resample and method.weighted else n
        require_memory((pool + 2 * n) * 8 * (self.density.dim + 4), f"n={n}")
        draws = method.draw(pool, generator)
        x, log_weight = draws.x, draws.log_weight
        if resample and log_weight is not None:
            x, log_weight = weights.equalise(x, log_weight, n, generator), None
        for part in x.split(2**16):
            part.copy_(self.density.to_user(part))
        return Draws(x.cpu(), None if log_weight is None else log_weight.cpu())

    def write(self, path: Path, draws: Draws) -> None:
        extra = {} if draws.log_weight is None else {"log_weight": draws.log_weight.numpy()}
        arrays = {"x": draws.x.numpy(), "names": np.array(self.names), **extra}
        write_file(
            path, arrays, lambda: [*zip(self.names, arrays["x"].T, strict=True), *extra.items()]
        )

    def evaluate(self, method: Method, n: int, seed: int) -> Findings:
        assert isinstance(method, Sampler)
        require_memory(n * 8 * (6 * self.density.dim + 4), f"An evaluation on {n} draws")
        found = evaluate(method, self.density, self.given, n, seed)

        def pictures() -> dict[str, "Figure"]:
            from driftwork.runs.density.plots import sampler_figures

            return sampler_figures(found.draws, found.exact, self.names, self._in_user_units)

        shown = f" (the first {_MOST_ROWS})" if len(self.names) > _MOST_ROWS else ""
        tables = {f"Coordinates under the target{shown}": _coordinates(found.draws, self.names)}
        return Findings(found.figures, found.doubts, tables, pictures, self.fingerprint(found.even))

    @torch.no_grad()
    def _at(self, x: list[list[float]]) -> list[float]:
        return self.density(self.given.origin().new_tensor(x)).tolist()

    @torch.no_grad()
    def _in_user_units(self, x: Tensor) -> Tensor:
        pieces = x.to(self.given.origin()).split(self.density.batch)
        return torch.cat([self.density.in_user_units(piece) for piece in pieces]).cpu()


def _coordinates(draws: Draws, names: list[str]) -> Rows:
    x = draws.x[:, :_MOST_ROWS].double()
    log_weight = draws.log_weight_or_zeros()
    mean = weights.weighted_mean(x, log_weight)
    std = weights.weighted_mean((x - mean).square(), log_weight).sqrt()
    low, median, high = weights.weighted_quantiles(x, log_weight, [0.05, 0.5, 0.95])
    # Three digits of each coordinate's own spread, however large its mean.
    digits = (2 - (high - low).log10().floor()).nan_to_num(4).clamp(0, 12).int().tolist()
    table = torch.stack([mean, std, low, median, high], -1).tolist()
    return [["", "mean", "std", "5%", "median", "95%"]] + [
        [name, *(f"{value:.{places}f}" for value in values)]
        for name, values, places in zip(names, table, digits, strict=False)
    ]
