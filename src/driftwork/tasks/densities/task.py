"""A density as a run sees it."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.method import Sampler
from driftwork.core.options import Natural
from driftwork.core.random import stream
from driftwork.core.results import Draws
from driftwork.devices.memory import require_memory
from driftwork.methods.sampling.warmup.fitting import fit_one
from driftwork.numerics import tempering
from driftwork.problems.densities.base import Density
from driftwork.problems.densities.parameters import Model
from driftwork.tasks.densities import netcdf, observables
from driftwork.tasks.densities.evaluation import evaluate
from driftwork.tasks.densities.export import export_sampler
from driftwork.tasks.pieces import resampled
from driftwork.tasks.sample_files import ARRAYS, write_file
from driftwork.tasks.task import Findings, Setup, Task, same_values

_PIECE = 2**16


class DensityTask(Task[Sampler]):
    caveat = "No check can prove that every mode was found."
    formats = (*ARRAYS, ".nc")
    weighted = True

    @staticmethod
    def settings_for(given: Any) -> dict[str, Any]:
        if isinstance(given, Model):
            return {"target": "posterior", "target.source": given}
        return {"target": "python", "target.log_density": given} if callable(given) else {}

    def __init__(self, setup: Setup) -> None:
        density: Density = setup.problem()
        density.reads_sentinel = setup.reads_sentinel
        self.density, self.given = density, density.target(setup.device, setup.dtype)
        if density.colours is not None and not getattr(setup.method, "takes_spins", False):
            raise InputError("For spins, use model=smc, ais, importance or mcmc.")
        self.names = density.names
        self.facts = {"dim": density.dim}
        # Before any work, as the density is.
        self._observed(density.to_user(self.given.origin().expand(density.dim + 2, -1)))

    def counters(self) -> dict[str, int]:
        target = self.given
        return {"target_evaluations": target.evaluations, "nan_evaluations": target.undefined}

    def notes(self, totals: Mapping[str, float]) -> list[str]:
        notes = [*self.density.notes]
        if totals.get("nan_evaluations"):
            notes.append(
                f"The density gave NaN, +inf or an error at {totals['nan_evaluations']:,} of the "
                f"{totals['target_evaluations']:,} points tried. They count as zero density."
            )
        return notes + self.density.errors()

    def fingerprint(self, draws: Tensor | None = None) -> dict[str, Any]:
        """The density at a few points, which shows a change in any file that it reads."""
        x = torch.randn(12, self.density.dim, generator=stream(0, "fingerprint"))
        x = (x * torch.logspace(-1, 1, len(x)).unsqueeze(-1)).to(self.given.origin())
        x = x if draws is None else torch.cat([x, draws[:32]])
        values, reads = self._at(x.tolist()), self.density.reads_sentinel
        return {"x": x.tolist(), "log_density": values, "reads_sentinel": reads}

    def matches(self, fingerprint: Mapping[str, Any]) -> bool:
        rounding = 1e3 * max(torch.finfo(self.given.dtype).eps, self.density.resolution)
        x, values = fingerprint["x"], fingerprint["log_density"]
        fits = len(x[0]) == self.density.dim
        return fits and same_values(self._at(x), values, max(rounding, 1e-6), 1e-3)

    def draw(
        self,
        method: Sampler,
        n: int,
        generator: torch.Generator,
        *,
        resample: bool = False,
        refine: Natural = 0,
    ) -> Draws:
        require_memory(20 * n * (self.density.dim + 4), f"n={n}")
        if (resample or refine) and method.weighted:
            x = resampled(lambda size: method.draw(size, generator), n, _PIECE, generator)
            draws = Draws(x)
        else:
            draws = method.draw(n, generator)
        if refine:
            reference = method.reference or fit_one(method.draw(2048, generator).x)
            draws = Draws(tempering.refine(self.given, reference, draws.x, refine, generator))
        own = draws.x.new_empty(n, len(self.names), device="cpu")
        for part, place in zip(draws.x.split(_PIECE), own.split(_PIECE), strict=True):
            place.copy_(self.density.to_user(part))
        return Draws(own, None if draws.log_weight is None else draws.log_weight.cpu())

    def needs_resampling(self, path: Path) -> bool:
        return path.suffix.lower() == ".nc" and bool(netcdf.require_writer())

    def write(self, path: Path, draws: Draws) -> None:
        if path.suffix.lower() == ".nc":
            groups = {"posterior": self.posterior(draws.x)}
            like, batch = self.given.origin(), self.density.batch
            terms = observables.of_rows(self.density.log_likelihood, draws.x, like, batch)
            if terms is not None:
                groups["log_likelihood"] = {"y": netcdf.as_chains(terms.numpy())}
            return netcdf.write_netcdf(path, groups)
        names, observed = self._observed(draws.x)
        extra = {} if draws.log_weight is None else {"log_weight": draws.log_weight.numpy()}
        arrays = {"x": draws.x.numpy(), "names": np.array(self.names), **extra}
        if names:
            arrays |= {"observables": observed.numpy(), "observable_names": np.array(names)}
        columns = [*arrays["x"].T, *observed.numpy().T, *extra.values()]
        return write_file(
            path, arrays, lambda: zip([*self.names, *names, *extra], columns, strict=True)
        )

    def posterior(self, x: Tensor) -> netcdf.Variables:
        """Parameters and observables by name, each `(chain, draw, ...)`."""
        names, observed = self._observed(x)
        found = netcdf.variables([*self.names, *names], torch.cat([x, observed], 1).numpy())
        return {name: netcdf.as_chains(each) for name, each in found.items()}

    def export(self, method: Any, path: Path, checkpoint: str | None) -> str:
        if checkpoint:
            raise InputError("checkpoint= is for an agent: a sampler has only its last.")
        return export_sampler(method, self.density, self.given.device, path)

    def evaluate(self, method: Sampler, n: int, seed: int) -> Findings:
        require_memory(n * 8 * (6 * self.density.dim + 4), f"An evaluation on {n} draws")
        findings, draws = evaluate(method, self.density, self.given, n, seed)
        return replace(findings, fingerprint=self.fingerprint(draws))

    def _observed(self, x: Tensor) -> tuple[list[str], Tensor]:
        return observables.observed(self.density, x, self.given.origin())

    @torch.no_grad()
    def _at(self, x: list[list[float]]) -> list[float]:
        return self.density(self.given.origin().new_tensor(x)).tolist()
