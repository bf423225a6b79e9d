"""A sampling problem: the density, the user's names and units, and the exact answers if known."""

import itertools
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from driftwork.core.errors import InputError
from driftwork.core.particles import Particles
from driftwork.core.target import Target, WithScore
from driftwork.problems.densities.user_function import UserFunction


class Density(nn.Module, ABC):
    """A sampling problem. Methods get only `target()`; `sample` and `log_z` are for evaluation.

    Attributes:
        function: The user's own, if it is made from one.
        log_z: The exact log normalising constant, where it is known.
        temperature: kT, if it is exp(-energy / kT).
        notes: What was assumed or left out in reading the user's input.
        plotted: Whether `in_user_units` may be asked about any point.
        by_observables: Its coordinates all look alike, so its observables are plotted instead.
        batch: The most points to evaluate at once.
        resolution: The rounding error of its values, if coarser than that of its argument.
        reads_sentinel: Whether a constant such as -1e30 is taken for -inf. That may bring bounds,
            and so other coordinates: a run's fingerprint says which it was fitted in.
    """

    function: UserFunction | None = None
    log_z: float | None = None
    temperature: float | None = None
    plotted = True
    batch = 4096
    resolution = 0.0
    particles: Particles | None = None
    colours: Tensor | None = None
    by_observables = False
    reads_sentinel = True

    def __init__(self, dim: int, names: list[str] | None = None) -> None:
        super().__init__()
        self.dim = dim
        self.names = names or [f"x{i}" for i in range(dim)]
        self.notes: list[str] = []

    @abstractmethod
    def forward(self, x: Tensor) -> Tensor:
        """The unnormalised log-density of `(n, d)` points in the coordinates of `target()`."""

    def sample(self, n: int, generator: torch.Generator) -> Tensor | None:
        """Exact draws on the CPU, where they can be had."""
        return None

    def to_user(self, x: Tensor) -> Tensor:
        """From the coordinates of `target()` to the user's own."""
        return x

    def log_jacobian(self, x: Tensor) -> Tensor:
        """Of `to_user`."""
        return torch.zeros_like(x[:, 0])

    def observe(self, x: Tensor) -> Mapping[str, Any]:
        """The user's further quantities, at points in their own coordinates."""
        return {}

    def log_likelihood(self, x: Tensor) -> Tensor | None:
        """At points in the user's coordinates, if it was given apart from a prior."""
        return None

    def in_user_units(self, x: Tensor) -> Tensor:
        """The log-density at points in the user's own coordinates."""
        return self(x)

    def warnings(self, x: Tensor) -> list[str]:
        """What equally weighted draws `x` show to be wrong with the way the problem is posed."""
        return []

    def errors(self) -> list[str]:
        """Sentences with the text of what the user's function has raised so far."""
        return self.function.raised() if self.function else []

    def target(
        self, device: torch.device | str = "cpu", dtype: torch.dtype | None = None
    ) -> Target:
        """The density as methods see it. With no `dtype`, the density chooses."""
        dtype = dtype or torch.float32
        self.to(device, dtype)
        # A subclass defines `with_score` where a formula beats autograd.
        return self._as_target(device, dtype, getattr(self, "with_score", None))

    def _as_target(
        self, device: torch.device | str, dtype: torch.dtype, with_score: WithScore | None
    ) -> Target:
        return Target(
            self.forward,
            self.dim,
            with_score=with_score,
            dtype=dtype,
            device=device,
            batch=self.batch,
            particles=self.particles,
            colours=self.colours,
        )


def entry_names(name: str, shape: tuple[int, ...]) -> list[str]:
    """Such as `mu`, or `theta[0]` and `theta[1]`."""
    places = itertools.product(*map(range, shape))
    return [f"{name}[{','.join(map(str, place))}]" if place else name for place in places]


def per_coordinate(value: float | list[float], dim: int, option: str) -> Tensor:
    """An option given once for all coordinates or once for each, as a `(dim,)` tensor."""
    values = torch.tensor(value, dtype=torch.float64).reshape(-1)
    if len(values) not in (1, dim):
        raise InputError(f"{option} has {len(values)} entries, but the dimension is {dim}.")
    return values.expand(dim).clone()
