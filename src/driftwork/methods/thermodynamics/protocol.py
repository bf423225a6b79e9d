"""The protocol that takes the least work."""

import itertools
from dataclasses import replace
from typing import Annotated, Literal

import torch
from annotated_types import Ge
from torch import Tensor
from torch.nn.functional import interpolate

from driftwork.core.driven import Potential
from driftwork.core.errors import InputError
from driftwork.core.method import SILENT, Monitor
from driftwork.core.options import Count
from driftwork.core.random import derive_seed, stream
from driftwork.devices.memory import require_memory
from driftwork.methods.sampling.warmup.fitting import fit_one
from driftwork.methods.thermodynamics.driven_paths import equilibrium, switch
from driftwork.methods.thermodynamics.friction import KnobScale, friction, geodesic, unit_grid
from driftwork.methods.thermodynamics.switching import Switching
from driftwork.metrics.estimates import mean_metrics
from driftwork.numerics.annealing import Plan, anneal
from driftwork.numerics.derivatives import minimise

_CELLS, _SEGMENTS, _FITTED = (9, 5, 4), 64, 2048


class Protocol(Switching):
    """Minimises the mean work, and then runs `Switching` with that protocol.

    A slow one dissipates ∫ u′ ζ u′ dt, so it starts from the geodesic of the friction ζ (Sivak and
    Crooks, 2012). It then descends the simulated work, with jumps (Schmiedl and Seifert, 2007).

    Args:
        method: The geodesic, the direct descent, or the one and then the other.
        steps, knots: The iterations of that descent, and the points of its protocol.
        chains, paths: Which measure ζ at each setting, and which score a protocol.
    """

    def __init__(
        self,
        potential: Potential,
        *,
        steps: Count = 20,
        method: Literal["both", "geodesic", "direct"] = "both",
        knots: Annotated[int, Ge(2)] = 10,
        chains: Annotated[int, Ge(16)] | None = None,
        paths: Annotated[int, Ge(100)] = 20_000,
    ) -> None:
        super().__init__(potential, paths=paths)
        self.steps, self.method, self.knots = steps, method, knots
        self.chains = (chains or max(3072 // potential.protocol.shape[1] ** 2, 16)) // 16 * 16
        if method != "direct" and potential.protocol.shape[1] > len(_CELLS):
            raise InputError("The friction takes up to three knobs. Use model.method=direct.")
        require_memory(400 * _FITTED * len(potential.protocol) * potential.dim, "system.time_steps")
        require_memory(64 * knots * len(potential.protocol), "model.knots")
        require_memory(4000 * self.chains * potential.dim, "model.chains")
        span = potential.protocol.aminmax(dim=0) if potential.bounds is None else potential.bounds
        self.knob_scale = KnobScale(*span)

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        potential, ends = self.potential, self.warmed_up(generator, monitor)
        start, seed = ends[0][1], derive_seed(generator.initial_seed(), "protocol")
        metrics, warnings, tables, tried = {}, [], {}, {"given": potential.protocol}
        if self.method != "direct":
            known = torch.cat([each.x for each, _ in ends])
            count = potential.protocol.shape[1]
            grid = unit_grid(count, _CELLS[count - 1], known)
            knobs = self.knob_scale.knobs(grid.points)
            x = self._equilibria(knobs, known, generator, monitor)
            tensors, errors, settled = friction(potential, knobs, x, generator)
            curve, metrics["thermodynamic_length"] = geodesic(
                self.knob_scale, grid, tensors, potential.protocol[[0, -1]], _SEGMENTS
            )
            tried["geodesic"], tables["geodesic"] = self._through(curve), curve
            tables["friction"] = torch.cat([knobs, tensors.flatten(1), errors], 1)
            if not settled:
                warnings.append("The friction is too low: its correlations outlast the simulation.")

        def work(protocol: Tensor) -> Tensor:
            # The same noise for each, so that their differences are exact.
            noise = stream(seed, device=start.device)
            return potential.temperature * switch(potential, protocol, start, noise).work

        works = {name: work(protocol) for name, protocol in tried.items()}
        best = "geodesic"
        if self.method != "geodesic":
            best = min(works, key=lambda name: float(works[name].mean()))
            tried["direct"] = self._optimised(tried[best], start[:_FITTED], seed + 1, monitor)
            best = "direct" if work(tried["direct"]).mean() < works[best].mean() else best
        for name, values in works.items():
            metrics |= mean_metrics(f"{name}_work", values)
        found = self.driven(tried[best], ends, generator, monitor)
        metrics, warnings = found.metrics | metrics, found.warnings + warnings
        self.found = replace(found, metrics=metrics, warnings=warnings, tables=tables)

    def _equilibria(
        self, knobs: Tensor, known: Tensor, generator: torch.Generator, monitor: Monitor
    ) -> Tensor:
        reference, plan = fit_one(known), Plan(self.chains, 2, 0.8, 6, 0.2, rest=2)
        x: list[Tensor] = []
        for setting in knobs:
            monitor.show("mapping the friction", len(x) / len(knobs) / 2)
            x.append(anneal(equilibrium(self.potential, setting), reference, plan, generator).x)
        return torch.stack(x)

    def _through(self, knots: Tensor) -> Tensor:
        """The protocol that follows evenly spaced knots, and jumps to them at both ends."""
        given = self.potential.protocol
        fine = interpolate(knots.T[None], 2 * len(given) - 3, mode="linear", align_corners=True)
        return torch.cat([given[:1], fine[0].T[1::2], given[-1:]])

    def _optimised(self, first: Tensor, start: Tensor, seed: int, monitor: Monitor) -> Tensor:
        potential, calls = self.potential, itertools.count()
        rows = torch.linspace(1, len(first) - 2, self.knots).round().long()
        shares = self.knob_scale.shares(first[rows]).requires_grad_()

        def protocol() -> Tensor:
            bounded = shares if potential.bounds is None else shares.clamp(0, 1)
            return self._through(self.knob_scale.knobs(bounded))

        def work() -> Tensor:
            monitor.show("optimising", min(next(calls) / self.steps / 1.25, 1))
            noise = stream(seed, device=start.device)
            done = switch(potential, protocol(), start, noise, exact=False).work
            # Kinks that would fit only this noise cost a little, in units of the dissipation.
            return done.mean() + 0.05 * scale * shares.diff(2, 0).square().sum()

        scale = switch(potential, first, start, stream(seed, device=start.device)).work.var()
        minimise(work, [shares], self.steps)
        return protocol().detach()
