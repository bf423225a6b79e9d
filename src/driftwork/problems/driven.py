"""Potentials with knobs: as a user writes one down, and those that ship."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from driftwork.core.driven import Potential
from driftwork.core.errors import InputError
from driftwork.core.options import MAX_DIM, Count, Positive, TableFile
from driftwork.core.random import normal, stream
from driftwork.devices.memory import require_memory
from driftwork.devices.portable import Portable
from driftwork.io.names import find_columns
from driftwork.io.reading import Reading
from driftwork.problems.checked import tried
from driftwork.problems.system import finite_array, require_positive


@dataclass(frozen=True, kw_only=True)
class Driven:
    """Overdamped motion in a potential whose knobs go from `initial` to `final` in `duration`.

    dx = -(D / kT) ∇E(x, u(t)) dt + √(2D) dW, from equilibrium at the initial knobs u.

    Attributes:
        energy: In torch, from points `(n, dim)` and knobs `(n, k)` to `(n,)`.
        temperature: kT, in the units of the energy.
        diffusion: D. The friction is kT / D.
        protocol: From times `(n,)` to knobs `(n, k)`; by default, a straight line.
        bounds: The lowest and the highest setting of each knob, for a protocol that is optimised.
        names: Of the knobs.
    """

    energy: Callable[[Tensor, Tensor], Tensor]
    initial: Any
    final: Any
    dim: int = 1
    duration: float = 1.0
    temperature: float = 1.0
    diffusion: float = 1.0
    time_steps: int = 200
    protocol: Callable[[Tensor], Any] | None = None
    bounds: Any = None
    names: list[str] | None = None

    def __call__(self) -> "Driven":
        """So that it serves as its own factory."""
        return self

    def potential(self, device: torch.device) -> Potential:
        for name in ("dim", "duration", "temperature", "diffusion", "time_steps"):
            require_positive(getattr(self, name), name)
        first = finite_array(self.initial, "initial", None).reshape(-1).double()
        last = finite_array(self.final, "final", None).reshape(-1).double()
        count, steps = len(first), int(self.time_steps)
        if first.shape != last.shape or (torch.equal(first, last) and not self.protocol):
            raise InputError(
                "The system's initial and final must be as long as each other, and differ."
            )
        if self.dim > MAX_DIM or len(self.names or first) != count:
            raise InputError(f"The system needs a name for each knob, and dim ≤ {MAX_DIM:,}.")
        require_memory(200 * steps * count, "system.time_steps")
        shares = (torch.arange(steps).double() + 0.5) / steps
        during = first.lerp(last, shares[:, None])
        if self.protocol:
            given = Portable(self.protocol)(shares * self.duration)
            during = finite_array(given, "protocol", steps).double()
            if (during := during.reshape(steps, -1)).shape[1] != count:
                raise InputError(f"The system's protocol must give {count} knobs at each time.")
        protocol = torch.cat([first[None], during, last[None]]).to(device)
        if (bounds := self.bounds) is not None:
            bounds = finite_array(bounds, "bounds", 2).reshape(2, -1).to(protocol)
            if not (bounds.shape[1] == count and torch.equal(protocol.clamp(*bounds), protocol)):
                raise InputError(
                    "The system's bounds must be the lowest and the highest knobs, around the "
                    "protocol."
                )
        x = normal((self.dim + count + 31, int(self.dim)), protocol, stream(0, device=device))
        energy = tried(
            self.energy, "The system's energy", (len(x),), x, protocol[:1].expand(len(x), -1)
        )
        return Potential(
            lambda x, u: energy(x, u) / self.temperature, int(self.dim), protocol, bounds,
            float(self.duration), float(self.diffusion), float(self.temperature),
        )  # fmt: skip

    @property
    def knobs(self) -> list[str]:
        count = finite_array(self.initial, "initial", None).numel()
        return self.names or [f"u{i}" for i in range(count)]

    def following(self, file: str | None) -> "Driven":
        """With the protocol in a table: the column t, and one for each knob."""
        if file is None:
            return self
        # polars is slow to import, and most runs do without it.
        from driftwork.io.files import read_columns

        wanted = ["t", *self.knobs]
        table = read_columns(Path(file), Reading(group="system", conditions=wanted, codes=False))
        places = find_columns([*table], wanted, f"system.protocol: {file}")
        times, *knobs = columns = [np.array([*table.values()][i]) for i in places]
        if any(each.dtype != float for each in columns):
            raise InputError(f"{file} must hold numbers.")
        spans = times[0] == 0 and math.isclose(times[-1], self.duration, rel_tol=1e-4)
        if not spans or (np.diff(times) < 0).any():
            raise InputError(
                f"The times in {file} must rise from 0 to the duration, {self.duration}."
            )
        return replace(
            self, protocol=lambda t: np.stack([np.interp(t, times, k) for k in knobs], 1)
        )


class Trap:
    """E = k (x - c)² / 2, with kT and the friction at one. c goes from 0 to `distance`, and k from
    1 to `stiffness`, so `delta_f` = log(`stiffness`) / 2.
    """

    def __init__(
        self,
        *,
        distance: float = 3.0,
        stiffness: Positive = 1.0,
        duration: Positive = 2.0,
        time_steps: Count = 400,
        protocol: TableFile = None,
    ) -> None:
        ends = {"centre": (0.0, distance), "stiffness": (1.0, stiffness)}
        moved = [name for name, (first, last) in ends.items() if first != last]
        if not moved:
            raise InputError("Nothing changes: set system.distance or system.stiffness.")

        def energy(x: Tensor, u: Tensor) -> Tensor:
            knobs = {"centre": 0.0, "stiffness": 1.0, **dict(zip(moved, u.T, strict=True))}
            return knobs["stiffness"] * (x[:, 0] - knobs["centre"]).square() / 2

        initial, final = zip(*(ends[name] for name in moved), strict=True)
        self.delta_f = math.log(stiffness) / 2
        self.system = Driven(
            energy=energy,
            initial=initial,
            final=final,
            names=moved,
            duration=duration,
            time_steps=time_steps,
        ).following(protocol)


class Tilted:
    """E = `barrier` (x² - 1)² - force · x, as when a molecule is pulled open."""

    def __init__(
        self,
        *,
        barrier: Positive = 2.0,
        force: float = 3.0,
        duration: Positive = 2.0,
        time_steps: Count = 600,
        protocol: TableFile = None,
    ) -> None:
        self.system = Driven(
            energy=lambda x, u: barrier * (x[:, 0].square() - 1).square() - u[:, 0] * x[:, 0],
            initial=-force / 2, final=force, names=["force"],
            duration=duration, time_steps=time_steps,
        ).following(protocol)  # fmt: skip
