"""Interacting particles with noise."""

import itertools
from typing import Annotated

import torch
from annotated_types import Ge
from torch import Tensor

from driftwork.core.errors import InputError, RunError
from driftwork.core.functional import FreeEnergy
from driftwork.core.method import SILENT, Monitor
from driftwork.core.options import Count
from driftwork.core.random import normal
from driftwork.devices.memory import require_memory
from driftwork.methods.gradient_flows.base import FlowSolver, Trajectory, jump_warnings, kept_steps
from driftwork.numerics.derivatives import gradient
from driftwork.numerics.sde import Process, drift_along

_MAX_STIFFNESS = 0.2


class MeanField(FlowSolver):
    """Euler steps of dx = -∇ δF/δρ dt + √(2T) dW, the McKean-Vlasov process (McKean, 1966).

    Args:
        steps, particles: Their numbers, until the functional's horizon.
        partners: Each particle interacts with twice as many others in a step, drawn at random.
    """

    def __init__(
        self,
        functional: FreeEnergy,
        *,
        steps: Count = 2000,
        particles: Annotated[int, Ge(2)] = 2048,
        partners: Count = 32,
    ) -> None:
        super().__init__(functional, steps)
        if functional.mobility:
            raise InputError("functional.mobility needs a grid: use model=jko, in 1-D or 2-D.")
        pairs = min(partners, particles // 2) * bool(functional.interaction)
        require_memory(8 * particles * functional.dim * (220 + 8 * pairs), "model.particles")
        self.particles, self.partners = particles, partners

    def prepare(self, generator: torch.Generator, monitor: Monitor = SILENT) -> None:
        functional, tau = self.functional, self.functional.horizon / self.steps

        def energy(x: Tensor) -> Tensor:
            return functional.energy(x, self.partners)

        def drift(_: Tensor, x: Tensor) -> Tensor:
            # New partners at each step, so that the error of meeting only some averages out.
            order = torch.randperm(len(x), generator=generator, device=x.device)
            return -len(x) * gradient(lambda z: energy(z[order]), x)

        noise = normal((self.particles, functional.dim), functional.mean, generator)
        frames = [functional.mean + functional.std * noise]
        kept, stiffness = kept_steps(self.steps), 0.0
        monitor.record(0, {"energy": float(energy(frames[0]))})
        for first, last in itertools.pairwise(kept):
            times = tau * torch.arange(first, last + 1).to(noise)
            process = Process(times, 2 * functional.temperature * times.diff(), drift)
            frames.append(x := drift_along(process, frames[-1], generator))
            if not x.isfinite().all():
                raise RunError(f"The particles flew apart by t = {last * tau:.3g}. Raise steps.")
            delta = 1e-3 * functional.std * normal(x.shape, x, generator)
            change = len(x) * (gradient(energy, x + delta) - gradient(energy, x))
            stiffness = max(stiffness, tau * float(change.norm() / delta.norm()))
            monitor.record(last, values := {"energy": float(energy(x))})
            monitor.show("simulating", last / self.steps, values)

        metrics = {**values, "step_error": stiffness / 4}
        if functional.collective:
            metrics["collective_energy"] = float(functional.collective(x))
        warnings = jump_warnings(functional, stacked := torch.stack(frames))
        if stiffness > _MAX_STIFFNESS:
            warnings.append(f"The forces change by {stiffness:.0%} within a step. Raise steps.")
        self.found = Trajectory([k * tau for k in kept], stacked, None, metrics, warnings)
