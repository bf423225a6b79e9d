"""A Bayesian model as a user writes it: named parameters with constraints, a prior and data."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from driftwork.core.errors import InputError
from driftwork.problems.densities.box import into_bounds

# A number, an array of the parameter's shape, or a function of the parameters that come before it.
ParameterBound = Any
OfParameters = Callable[[Any], Any]


@dataclass(frozen=True)
class Parameter:
    """Made by `real`, `positive`, `interval` or `simplex`."""

    shape: tuple[int, ...]
    lower: ParameterBound = None
    upper: ParameterBound = None
    sums_to_one: bool = False

    def __post_init__(self) -> None:
        if not all(isinstance(size, int) and size > 0 for size in self.shape):
            raise InputError(f"A shape is of whole numbers above 0, and {self.shape} is not.")
        given = [each for each in (self.lower, self.upper) if not (each is None or callable(each))]
        ends = [torch.as_tensor(each, dtype=torch.float64, device="cpu") for each in given]
        if ends[1:] and not (ends[0] < ends[1]).all():
            raise InputError(f"A lower bound must be below its upper one, unlike {given}.")
        if self.sums_to_one and self.shape[-1:] < (2,):
            raise InputError("A simplex has at least 2 entries.")

    @property
    def free_shape(self) -> tuple[int, ...]:
        """Of the unconstrained numbers from which it is made."""
        return (*self.shape[:-1], self.shape[-1] - 1) if self.sums_to_one else self.shape

    @property
    def unbounded(self) -> bool:
        return self.lower is self.upper is None and not self.sums_to_one

    def constrain(self, z: Tensor, earlier: SimpleNamespace) -> tuple[Tensor, Tensor]:
        """From `(n, *free_shape)`: the values, and the terms of the log-Jacobian."""
        if self.sums_to_one:
            # The measure is that of all entries but the last, as for a Dirichlet density.
            logs = functional.pad(z, (0, 1)).log_softmax(-1)
            return logs.exp().clamp_min(torch.finfo(z.dtype).tiny), logs
        if self.unbounded:
            return z, torch.zeros_like(z)
        lower, upper = self.bounds(z, earlier)
        empty = lower >= upper
        x, log_jacobian = into_bounds(z, lower, torch.where(empty, lower.abs() * 2 + 1, upper))
        return x, log_jacobian.masked_fill(empty, -torch.inf)

    def bounds(self, like: Tensor, earlier: SimpleNamespace) -> tuple[Tensor, Tensor]:
        """The lower and the upper one, each in the shape of a batch `like`."""
        least = 0.0 if self.sums_to_one else -math.inf
        return (
            self._bound(least if self.lower is None else self.lower, earlier, like),
            self._bound(math.inf if self.upper is None else self.upper, earlier, like),
        )

    def _bound(self, bound: ParameterBound, earlier: SimpleNamespace, z: Tensor) -> Tensor:
        value = bound(earlier) if callable(bound) else bound
        # A number is filled in on the device, where a copy from the host would stop a CUDA graph.
        value = z.new_full((), value) if isinstance(value, int | float) else value
        value = torch.as_tensor(value, dtype=z.dtype, device=z.device)
        if callable(bound) and value.ndim:
            # Its first axis is the batch.
            value = value[(..., *[None] * (z.ndim - value.ndim))]
        return value.expand_as(z)


def real(*shape: int, lower: ParameterBound = None, upper: ParameterBound = None) -> Parameter:
    """Any numbers or, with bounds, any between them. A bound may be `lambda p: 1 - p.earlier`."""
    return Parameter(shape, lower, upper)


def positive(*shape: int) -> Parameter:
    """Numbers above zero, sampled as their logarithms. With no `shape`, one number."""
    return Parameter(shape, 0.0)


def interval(lower: ParameterBound, upper: ParameterBound, *shape: int) -> Parameter:
    """Numbers between two bounds, sampled as their logits. Bounds are as in `real`."""
    return Parameter(shape, lower, upper)


def simplex(*shape: int) -> Parameter:
    """Positive numbers that sum to one along the last axis."""
    return Parameter(shape, sums_to_one=True)


@dataclass(frozen=True)
class Model:
    """A Bayesian model with named parameters: log ρ = `log_prior` + `log_likelihood`.

    Each function takes `p`, where `p.NAME` is a batch of that parameter, `(n, *shape)`.

    Attributes:
        parameters: By name, each made by `real`, `positive`, `interval` or `simplex`.
        log_prior: Gives `(n,)`. Without it the prior is flat in the parameters as they are named.
        log_likelihood: Gives `(n,)`, or `(n, observations)`, which is summed.
        observables: Gives a dict of further quantities to report, each `(n, ...)`.
    """

    parameters: Mapping[str, Parameter]
    log_prior: OfParameters | None = None
    log_likelihood: OfParameters | None = None
    observables: OfParameters | None = None

    def __post_init__(self) -> None:
        for name, each in self.parameters.items():
            if not (isinstance(name, str) and name.isidentifier() and isinstance(each, Parameter)):
                raise InputError(
                    f"The parameter {name!r} needs a Python name, and a value made by real(), "
                    "positive(), interval() or simplex()."
                )
        if not self.parameters or not (self.log_prior or self.log_likelihood):
            raise InputError("A model needs parameters, and a log_prior or a log_likelihood.")

    @property
    def dim(self) -> int:
        return sum(math.prod(each.free_shape) for each in self.parameters.values())

    def __call__(self, x: Tensor) -> Tensor:
        """The log of prior times likelihood, at rows of all the parameters' entries in turn."""
        p = self.unpack(x)
        total = x.new_zeros(len(x))
        if self.log_prior:
            total = total + _checked("log_prior", self.log_prior(p), x, pointwise=False)
        if self.log_likelihood:
            terms = _checked("log_likelihood", self.log_likelihood(p), x, pointwise=True)
            total = total + terms.reshape(len(x), -1).sum(-1)
        return total

    def unpack(self, x: Tensor) -> SimpleNamespace:
        shapes = [each.shape for each in self.parameters.values()]
        return SimpleNamespace(**dict(zip(self.parameters, _cut(x, shapes), strict=True)))

    def constrain(self, z: Tensor) -> tuple[Tensor, Tensor]:
        """From unconstrained rows `(n, dim)` to rows of parameters, and their log-Jacobians."""
        p, total = SimpleNamespace(), torch.zeros_like(z[:, 0])
        shapes = [each.free_shape for each in self.parameters.values()]
        for (name, each), free in zip(self.parameters.items(), _cut(z, shapes), strict=True):
            vars(p)[name], terms = each.constrain(free, p)
            total = total + terms.unsqueeze(-1).flatten(1).sum(-1)
        return _joined(vars(p).values()), total

    def bounds(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """The lower and the upper bound of each entry, at rows of parameters."""
        p = self.unpack(x)
        pairs = [each.bounds(vars(p)[name], p) for name, each in self.parameters.items()]
        return _joined(low for low, _ in pairs), _joined(high for _, high in pairs)


def _joined(parts: Iterable[Tensor]) -> Tensor:
    return torch.cat([each.unsqueeze(-1).flatten(1) for each in parts], 1)


def _cut(x: Tensor, shapes: list[tuple[int, ...]]) -> Iterator[Tensor]:
    for part, shape in zip(x.split([*map(math.prod, shapes)], 1), shapes, strict=True):
        yield part.unflatten(1, shape) if shape else part[:, 0]


def _checked(name: str, result: Any, x: Tensor, pointwise: bool) -> Tensor:
    values = torch.as_tensor(result).to(x)
    # A prior of several columns is usually a scalar's term broadcast over a vector's, and so
    # would be counted several times.
    if values.shape[:1] != (len(x),) or not (values.ndim == 1 or pointwise):
        wanted = (
            "(n,) or (n, observations)" if pointwise else "(n,), with each vector's terms summed"
        )
        raise InputError(
            f"{name} must return shape {wanted}. For n = {len(x)} it gave {tuple(values.shape)}."
        )
    return values
