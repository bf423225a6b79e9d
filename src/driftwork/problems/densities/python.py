"""The user's own log-density or energy."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor

from driftwork.core.errors import InputError, RunError
from driftwork.core.options import Dimension, Function, Keywords, Positive
from driftwork.core.random import normal, stream
from driftwork.core.target import Target
from driftwork.devices.portable import Portable
from driftwork.numerics.scan import scan_points
from driftwork.problems.densities.base import Density, per_coordinate
from driftwork.problems.densities.box import Box, never_ends, saturated
from driftwork.problems.densities.sentinel import find_sentinel
from driftwork.problems.densities.support import find_walls, leaks
from driftwork.problems.densities.user_function import StoppedWorking, UserFunction
from driftwork.problems.user_code import load_callable

Bound = float | list[float | None] | None


class PythonDensity(Density):
    """log ρ is `log_density(x)`, or `-energy(x) / temperature`.

    Methods work on all of R^d: bounded coordinates are mapped there, with the Jacobian included.
    `target()` checks the function, and looks for bounds that were not declared.

    Args:
        log_density, energy: One of them, from `(n, dim)` to `(n,)`, in torch or NumPy.
        kwargs: Keywords for that function.
        lower, upper: One number, or a list with None where there is no bound.
        names: Of the coordinates.
        observables: From `(n, dim)` to a dict of further quantities to report.
    """

    function: UserFunction

    def __init__(
        self,
        *,
        dim: Dimension,
        log_density: Function = None,
        energy: Function = None,
        temperature: Positive = 1.0,
        kwargs: Keywords = None,
        lower: Bound = None,
        upper: Bound = None,
        names: list[str] | None = None,
        observables: Function = None,
    ) -> None:
        source = energy if log_density is None else log_density
        if source is None or (log_density is not None and energy is not None):
            raise InputError("Give one of target.log_density and target.energy, as FILE.py:NAME.")
        if energy is None and temperature != 1:
            raise InputError("target.temperature goes with target.energy, not target.log_density.")
        if names is not None and not len(names) == len(set(names)) == dim:
            raise InputError(f"target.names must be {dim} different names, as target.dim is {dim}.")
        super().__init__(dim, names)
        self.bounds_given = lower is not None and upper is not None
        self.declared = self.box = Box(_bound(lower, dim, "lower"), _bound(upper, dim, "upper"))
        if not (self.box.lower < self.box.upper).all():
            raise InputError("target.lower must be below target.upper in every coordinate.")
        name = getattr(source, "__name__", "The target")
        self.label = source if isinstance(source, str) else name
        given = load_callable(source) if isinstance(source, str) else source
        # In a tuple, so that a user's own module is not converted along with this one.
        self.given = (functools.partial(given, **kwargs) if kwargs else given,)
        observe = load_callable(observables) if isinstance(observables, str) else observables
        self.observables = None if observe is None else Portable(observe)
        self.axes, self.advice = self.names, ""
        self.temperature = None if energy is None else temperature
        self.factor = 1.0 if energy is None else -1 / temperature

    def forward(self, x: Tensor) -> Tensor:
        x, log_jacobian = self.box(x.nan_to_num(0.0, 0.0, 0.0))
        return self.in_user_units(x) + log_jacobian

    def to_user(self, x: Tensor) -> Tensor:
        return self._boxed(x)

    def log_jacobian(self, x: Tensor) -> Tensor:
        return self.box(x)[1]

    def observe(self, x: Tensor) -> Mapping[str, Any]:
        return self.observables(x) if self.observables else {}

    def in_user_units(self, x: Tensor) -> Tensor:
        return self.function(x)

    def warnings(self, x: Tensor) -> list[str]:
        warnings = []
        dtype = min(x.dtype, self.function.dtype, key=lambda each: each.itemsize)
        for names, values, lower, upper in self._ranges(x):
            share, place = saturated(values, lower, upper, dtype).double().mean(0).max(0)
            if share > 0.002:
                finer = "compute it in float64, or " * (dtype == torch.float32)
                warnings.append(
                    f"In {share:.1%} of the draws {names[place]} is closer to a bound, or farther "
                    f"from it, than floats can express. The density may be improper there; if not, "
                    f"{finer}write it in terms of the logarithm of the distance to the bound."
                )
        if not warnings and (endless := self._endless(x)):
            warnings.append(
                f"The density does not fall off with {self.axes[endless[0]]} before it overflows. "
                "It may be improper; if not, compute it in float64, or in logarithms."
            )
        if leaks(self.function, self.declared, self.box, self._boxed(x)):
            warnings.append(
                "The density is not zero behind one of the bounds found for it. "
                "Give target.lower and target.upper, with -inf and inf where there is no bound."
            )
        return warnings

    def target(
        self, device: torch.device | str = "cpu", dtype: torch.dtype | None = None
    ) -> Target:
        """Check the function and wrap it; by default in float64, if it takes that."""
        self.box = self.declared.to(device)
        origin = torch.zeros(self.dim, dtype=torch.float64, device=device)
        generator = stream(0, "check", device=device)
        # More rows than columns, so that a sum over the wrong axis cannot pass as the right shape.
        test = self._boxed(normal((self.dim + 31, self.dim), origin, generator))
        dtypes = [torch.float32, torch.float64][:: 1 if dtype == torch.float32 else -1]
        self.function = UserFunction.probe(
            self.given[0], self.label, self.factor, test, dtypes, self.advice
        )
        self.resolution, self.batch = self.function.resolution(test), self.function.batch
        try:
            self.function.check(test)
            scanned = self._boxed(scan_points(origin, generator))
            self._read_sentinel(scanned)
            self._find_support(scanned)
            scanned = scan_points(origin, generator)
            inside = scanned[self(scanned).isfinite()][:16]
        except StoppedWorking:
            raise
        except RunError as error:
            advice = "It must take any point; set target.lower and target.upper if it cannot."
            raise InputError(f"{error} {advice}") from error
        if not len(inside):
            raise InputError(
                f"{self.label} gave zero density at all {len(scanned):,} points tried, up to "
                "1,000 from the origin. Say where it lies with bounds: target.lower and "
                "target.upper, or those of a model's parameters."
            )
        self._require_every_coordinate(inside)
        self._require_decay(test)
        differentiable = self.function.is_differentiable(self._boxed(inside))
        if not differentiable:
            self.notes.append(
                f"{self.label} has no torch gradient, so finite differences stand in: "
                f"{self.dim + 1} calls for each counted evaluation. Results are still exact."
            )
        self.notes += self.function.notes(test.device)
        with_score = None if differentiable else self._by_differences
        return self._as_target(device, dtype or self.function.dtype, with_score)

    def _boxed(self, x: Tensor) -> Tensor:
        """The function's own argument."""
        return self.box(x)[0]

    def _read_sentinel(self, scanned: Tensor) -> None:
        if self.reads_sentinel and (level := find_sentinel(self.function, scanned)) is not None:
            self.function = dataclasses.replace(self.function, sentinel=level)
            self.notes.append(
                f"{self.label} gives {level / self.factor:.4g} over a whole region, which is "
                "taken to mean zero density."
            )

    def _ranges(self, x: Tensor) -> Iterator[tuple[list[str], Tensor, Tensor, Tensor]]:
        """Names, the values at `x`, and their lower and upper bounds, each `(n, names)`."""
        values = self._boxed(x)
        yield self.axes, values, self.box.lower.expand_as(values), self.box.upper.expand_as(values)

    def _endless(self, x: Tensor) -> list[int]:
        """The axes along which the draws `x` go on until the density overflows."""
        one_sided = self.box.lower.isfinite() ^ self.box.upper.isfinite()
        return [i for i in one_sided.nonzero()[:, 0].tolist() if never_ends(self, x, i)]

    def _find_support(self, scanned: Tensor) -> None:
        if self.bounds_given:
            return
        declared, generator = self.declared, stream(0, "walls", device=scanned.device)
        self.box = find_walls(self.function, declared, scanned, generator)
        changed = (self.box.lower != declared.lower) | (self.box.upper != declared.upper)
        found = [self._walls(i) for i in changed.nonzero()[:, 0].tolist()]
        if found:
            shown = ", ".join(found[:6]) + (", ..." if len(found) > 6 else "")
            self.notes.append(f"Sampling only where the density was found to be nonzero: {shown}.")

    def _walls(self, i: int) -> str:
        return f"{self.axes[i]} in ({self.box.lower[i]:g}, {self.box.upper[i]:g})"

    def _require_every_coordinate(self, inside: Tensor) -> None:
        """A coordinate that is unbounded and has no effect makes Z infinite."""
        x = self._boxed(inside[:4])
        values = self.function(x)
        # A small step can be lost in rounding beside the function's own constants.
        steps = [1.7, 1e12, torch.finfo(self.function.dtype).max ** 0.99]
        for axis in (self.box.upper - self.box.lower).isinf().nonzero()[:, 0].tolist():
            along = torch.zeros_like(x)
            along[:, axis] = -1 if self.box.upper[axis].isfinite() else 1
            if all(torch.equal(self.function(x + step * along), values) for step in steps):
                raise InputError(
                    f"{self.label} does not depend on coordinate {axis} ({self.axes[axis]}), so it "
                    f"has no finite integral. Check that it has {self.dim}, or bound that one. "
                    "If it gives a constant where the density is zero, say where it lies with "
                    "target.lower and target.upper."
                )

    def _require_decay(self, x: Tensor) -> None:
        if self.box.bounded:
            return
        near, far, farther = (self.function(x * radius) for radius in (1, 1e3, 1e6))
        if ((near < far) & (far <= farther)).all():
            raise InputError(
                f"The density from {self.label} grows without end in every direction, so its sign "
                "is probably wrong. An energy goes in target.energy, a log-density in "
                "target.log_density."
            )

    def _by_differences(self, x: Tensor) -> tuple[Tensor, Tensor]:
        # Any fixed function of x serves as a gradient: the weights and Metropolis stay exact.
        value, score = self.forward(x), torch.empty_like(x)
        step = 1e-5 if x.dtype == self.function.dtype == torch.float64 else 1e-2
        for axis in range(self.dim):
            moved = x.clone()
            moved[:, axis] += step * (0.1 + 0.01 * x[:, axis].abs())
            score[:, axis] = (self.forward(moved) - value) / (moved[:, axis] - x[:, axis])
        return value, score


def _bound(value: Bound, dim: int, side: str) -> Tensor:
    free = -torch.inf if side == "lower" else torch.inf
    entries = value if isinstance(value, list) else [value]
    return per_coordinate([free if v is None else v for v in entries], dim, f"target.{side}")
