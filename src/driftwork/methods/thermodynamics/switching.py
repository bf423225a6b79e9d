"""Nonequilibrium switching: work, heat and free energy along a protocol."""

import math
from dataclasses import dataclass, field
from typing import Annotated

import torch
from annotated_types import Ge
from torch import Tensor

from driftwork.core.driven import Potential
from driftwork.core.method import SILENT, Monitor, Solver
from driftwork.core.state import Stored
from driftwork.devices.memory import require_memory
from driftwork.methods.sampling.warmup.exploration import WarmupResult, warm_up
from driftwork.methods.thermodynamics.driven_paths import Switched, equilibrium, switch
from driftwork.metrics.entropy import change_bias, distance_bound, surprisals
from driftwork.metrics.estimates import mean_metrics
from driftwork.metrics.work import analyse
from driftwork.numerics.tempering import refine

_MOST_DIM, _LEAST_ACCEPTED = 6, 0.97


@dataclass(frozen=True)
class Experiment:
    """Work is in kT, and the metrics are in the user's units. `tables` are written as files."""

    protocol: Tensor
    forward: Switched
    reverse_work: Tensor
    metrics: dict[str, float]
    warnings: list[str]
    tables: dict[str, Tensor] = field(default_factory=dict)


class Switching(Solver):
    """Drives a potential forwards and reversed, for ΔF = -kT log E exp(-W / kT) (Jarzynski, 1997).

    ΔF is Bennett's (1976) estimate from both. It also gives heat and entropy production.

    Args:
        paths: In each direction, each from equilibrium.
    """

    found: Stored[Experiment]
    steps_taken = 1

    def __init__(self, potential: Potential, *, paths: Annotated[int, Ge(100)] = 20_000) -> None:
        super().__init__()
        require_memory(400 * paths * (potential.dim + 2), "model.paths")
        self.potential, self.paths = potential, paths

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        ends = self.warmed_up(generator, monitor)
        self.found = self.driven(self.potential.protocol, ends, generator, monitor)

    def warmed_up(
        self, generator: torch.Generator, monitor: Monitor
    ) -> list[tuple[WarmupResult, Tensor]]:
        """At each end: a warm-up, and a point of equilibrium for each path."""
        ends = []
        for knobs in self.potential.protocol[[0, -1]]:
            found = warm_up(target := equilibrium(self.potential, knobs), generator, monitor)
            x = found.x[torch.arange(self.paths) % len(found.x)]
            ends.append((found, refine(target, found.reference, x, 8, generator)))
        return ends

    def driven(
        self,
        protocol: Tensor,
        ends: list[tuple[WarmupResult, Tensor]],
        generator: torch.Generator,
        monitor: Monitor,
    ) -> Experiment:
        potential, ((first, start), (last, end)) = self.potential, ends
        monitor.show("switching", 0.0)
        forward = switch(potential, protocol, start, generator)
        monitor.show("switching", 0.5)
        reverse = switch(potential, protocol.flip(0), end, generator)
        window = analyse(forward.work.cpu().numpy(), reverse.work.cpu().numpy())
        unit = potential.temperature
        delta_f, error = window.metrics["delta_f_kt"], window.metrics["stderr_kt"]
        metrics = {k: v for k, v in window.metrics.items() if k.startswith(("overlap", "crooks"))}
        before = potential.energy(start, protocol[0].expand(self.paths, -1))
        after = potential.energy(forward.end, protocol[-1].expand(self.paths, -1))
        heat = after - before - forward.work
        for name, each in [("work", forward.work), ("reverse_work", reverse.work), ("heat", heat)]:
            metrics |= mean_metrics(name, unit * each)
        metrics |= {"delta_f": unit * delta_f, "delta_f_stderr": unit * error}
        for way in ("forward", "reverse"):
            metrics[f"jarzynski_{way}"] = unit * window.metrics[f"jarzynski_{way}_kt"]
            metrics[f"jarzynski_{way}_stderr"] = unit * window.metrics[f"jarzynski_{way}_stderr_kt"]
        metrics["dissipated_work"] = metrics["work"] - metrics["delta_f"]
        monitor.record(self.steps_taken, {"work": metrics["work"]})

        warnings = window.warnings + first.warnings + last.warnings
        annealed = first.evidence.log_z - last.evidence.log_z
        noise = math.hypot(error, first.evidence.stderr, last.evidence.stderr)
        if abs(delta_f - annealed) > 4 * noise + 0.02:
            warnings.append(f"ΔF disagrees with that from annealing ({unit * annealed:.4g}).")
        if (accepted := min(forward.acceptance, reverse.acceptance)) < _LEAST_ACCEPTED:
            warnings.append(
                f"Up to {1 - accepted:.0%} of the steps are rejected. ΔF is still exact, but work, "
                "heat and entropy are not those of continuous motion. Raise system.time_steps."
            )
        limit = distance_bound(start, forward.end) ** 2 / (potential.diffusion * potential.duration)
        scatter = (forward.end - start).var(0).max() / (potential.diffusion * potential.duration)
        metrics["speed_limit"] = limit
        metrics["speed_limit_stderr"] = 2 * float(limit * scatter / self.paths) ** 0.5
        if potential.dim <= _MOST_DIM:
            produced = surprisals(forward.end) - surprisals(start) - heat
            metrics |= mean_metrics("entropy_production", produced)
            metrics["entropy_production_stderr"] += abs(change_bias(start, forward.end))
            noise = math.hypot(metrics["entropy_production_stderr"], metrics["speed_limit_stderr"])
            if metrics["entropy_production"] + 4 * noise < 0.97 * limit:
                warnings.append("The entropy production is underestimated: below its speed limit.")
        return Experiment(protocol, forward, reverse.work, metrics, warnings)
