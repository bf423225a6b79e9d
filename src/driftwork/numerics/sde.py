"""The one SDE loop, with the exact likelihood ratio of its discrete paths.

A control u steers the chain x' = x + f(t, x) Δt + v u + √v ξ, where v = ε Δt is the noise variance
of a step. Both the passive chain (u = 0) and the steered one have Gaussian steps, so Girsanov's
formula holds with no discretisation error:

    log dP⁰/dPᵘ = -Σ (u · (x' - x - f Δt) - v |u|² / 2).

A control is any function `u(t, x)` from times `(n, 1)` and points `(n, d)` to `(n, d)`, or a
`Control`, which computes what depends on time alone once for the whole grid.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from driftwork.core.random import normal
from driftwork.numerics.fused import PIECE, STRIDE, Fused, even_length

# Points in one piece of the gradient pass: few enough for its activations to stay in cache.
_PIECE = 4096
Field = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class Process:
    """The passive chain: `times (K + 1,)`, the `variance (K,)` of each step, and a drift f(t, x).

    The drift must broadcast: it gets a scalar t with `(n, d)`, or `(k, 1, 1)` with `(k, n, d)`.
    A chain that does more than add its kick v u + √v ξ has `advance(step, x, kick)` instead.
    """

    times: Tensor
    variance: Tensor
    drift: Field | None = None
    advance: Callable[[int, Tensor, Tensor], Tensor] | None = None

    @functools.cached_property
    def variances(self) -> list[float]:
        """Read from the device once, and not in every simulation."""
        return self.variance.tolist()

    def to(self, like: Tensor) -> "Process":
        """A grid is made in float64, where its shortest steps can be told apart."""
        return Process(self.times.to(like), self.variance.to(like), self.drift, self.advance)

    def passive_mean(self, steps: int | slice, x: Tensor) -> Tensor:
        if self.drift is None:
            return x
        t, dt = self.times[:-1][steps], self.times.diff()[steps]
        if isinstance(steps, slice):
            t, dt = t[:, None, None], dt[:, None, None]
        return x + self.drift(t, x) * dt


@dataclass(frozen=True)
class Control:
    """A control laid out on a time grid, so that what depends on time alone is computed once.

    Attributes:
        table: One row for each step.
        field: u from rows of the table, points and features; it broadcasts like a drift.
        parameters: What `field` depends on, besides the table.
        feature: A fixed function of the step and the point, such as the target's score.
            It is computed once for each point of a path.
        fused: The field again, in compiled loops.
    """

    table: Tensor
    field: Callable[[Tensor, Tensor, Tensor | None], Tensor]
    parameters: Sequence[Tensor] = ()
    feature: Callable[[int, Tensor], Tensor] | None = None
    fused: Fused | None = None

    @staticmethod
    def of(
        u: "Control | Field", times: Tensor, feature: Callable[[int, Tensor], Tensor] | None = None
    ) -> "Control":
        """`u(t, x)` at `times (K,)`, plus the feature. A network with `on_grid` makes its own."""
        if isinstance(u, Control):
            return u
        if hasattr(u, "on_grid"):
            return u.on_grid(times, feature)

        def field(t: Tensor, x: Tensor, added: Tensor | None) -> Tensor:
            own = u(t.to(x).expand_as(x[..., :1]).flatten(0, -2), x.flatten(0, -2)).reshape_as(x)
            return own if added is None else own + added

        parameters = u.parameters() if isinstance(u, nn.Module) else ()
        return Control(times[:, None], field, [p for p in parameters if p.requires_grad], feature)


@dataclass(frozen=True)
class Paths:
    """End points and log dP⁰/dPᵘ; if kept, also `states (K + 1, n, d)` and `features (K, n, ...)`.

    The `kicks` are kept where the states do not show them.
    """

    end: Tensor
    log_ratio: Tensor
    states: Tensor | None = None
    features: Tensor | None = None
    kicks: Tensor | None = None


def simulate(
    process: Process,
    control: Control | Field,
    start: Tensor,
    generator: torch.Generator | Tensor,
    keep: bool = False,
    differentiable: bool = False,
) -> Paths:
    """Run the steered chain from `start (n, d)`.

    Args:
        generator: Or the standard normals themselves, `(K, n, d)`.
        keep: Return the states too. Autograd then follows the paths only if `differentiable`.
    """
    control, detached = Control.of(control, process.times[:-1]), keep and not differentiable
    bare = not (control.feature or process.drift or process.advance)
    if detached and bare and control.fused and not isinstance(generator, Tensor):
        return _in_strides(process, control.table, control.fused, start, generator)
    states, features, kicks = [start] * keep, [], []
    x, cost = start, start.new_zeros(())
    # torch.export cannot load a program in which the mode was set, even to what it was.
    with torch.no_grad() if detached and torch.is_grad_enabled() else contextlib.nullcontext():
        for k, (row, v) in enumerate(zip(control.table, process.variances, strict=True)):
            feature = control.feature(k, x) if control.feature else None
            if keep and feature is not None:
                features.append(feature)
            u = control.field(row, x, feature)
            noise = generator[k] if isinstance(generator, Tensor) else normal(u.shape, x, generator)
            # The step in units of √v, taken in two halves: the cost needs the first.
            half = noise.add(u, alpha=v**0.5 / 2)
            cost = cost.addcmul(u, half, value=v**0.5)
            if process.advance:
                x = process.advance(k, x, kick := (half * v**0.5).add_(u, alpha=v / 2))
                kicks += [kick] * keep
            else:
                x = process.passive_mean(k, x).add(half, alpha=v**0.5).add_(u, alpha=v / 2)
            states += [x] * keep
        kept = (torch.stack(each) if each else None for each in (states, features, kicks))
        return Paths(x, -cost.sum(-1), *kept)


@torch.no_grad()
def _in_strides(
    process: Process, table: Tensor, fused: Fused, start: Tensor, generator: torch.Generator
) -> Paths:
    length, cost = even_length(len(table), STRIDE), start.new_zeros(())
    # Each state takes the place of the noise that leads to it.
    states = normal((len(table) + 1, *start.shape), start, generator)
    states[0] = start
    for first in range(0, len(table), length):
        steps = slice(first, first + length)
        rows, noise = table.detach()[steps], states[1:][steps]
        given = rows, process.variance[steps], states[first], noise
        new, paid = fused.stride(*given, whole=len(rows) == length)
        noise.copy_(new)
        cost = cost + paid
    return Paths(states[-1], -cost, states)


def drift_along(process: Process, start: Tensor, generator: torch.Generator) -> Tensor:
    """The end points of the passive chain."""
    zero = torch.zeros_like(start)
    return simulate(process, Control(process.variance, lambda *_: zero), start, generator).end


def linear_process(factor: Tensor, variance: Tensor) -> Process:
    """The chain x' = factor x + noise, whose time counts its steps."""
    times = torch.arange(len(factor) + 1).to(factor)
    placed = functools.cache(lambda device, dtype: (factor - 1).to(device, dtype))
    return Process(times, variance, lambda t, x: placed(x.device, x.dtype).take(t.long()) * x)


def noised(factor: Tensor, variance: Tensor, end: Tensor, generator: torch.Generator) -> Tensor:
    """States `(K + 1, n, d)`, made backwards from `end` by x = factor x' + noise."""
    states = normal((len(factor) + 1, *end.shape), end, generator)
    states[:-1] *= variance.sqrt()[:, None, None]
    states[-1] = end
    for k in reversed(range(len(factor))):
        states[k].addcmul_(factor[k], states[k + 1])
    return states


def log_reversal(forward: Tensor, backward: Tensor, variance: Tensor) -> Tensor:
    """log B / F of paths, from the residuals `(K, n, d)` of their Gaussian steps in each chain."""
    return ((forward.square() - backward.square()) / (2 * variance)).sum((0, 2))


def bridge_states(
    process: Process, start: Tensor, end: Tensor, generator: torch.Generator
) -> Tensor:
    """States `(K + 1, n, d)` of a driftless process that is pinned at both ends."""
    if process.drift is not None:
        raise ValueError("Brownian bridges need a process without drift.")
    variance = process.variance[:, None, None]
    states = normal((len(variance) + 1, *end.shape), end, generator)
    states[0] = start
    states[1:] *= variance.sqrt()
    states.cumsum_(0)
    states[1:].addcmul_(variance.cumsum(0) / variance.sum(), end - states[-1])
    states[-1] = end
    return states


def features_along(control: Control, states: Tensor) -> Tensor | None:
    """The control's feature at each of `states (K, n, d)`."""
    feature = control.feature
    return torch.stack([feature(k, x) for k, x in enumerate(states)]) if feature else None


@torch.no_grad()
def along(
    process: Process, control: Control | Field, states: Tensor, features: Tensor | None = None
) -> Paths:
    """Given paths, with their ratio under `control`."""
    control = Control.of(control, process.times[:-1])
    features = features_along(control, states[:-1]) if features is None else features
    log_ratio = states.new_zeros(states.shape[1])
    for u, noise, v in _pieces(process, control.field, control.table, states, features):
        log_ratio -= (u * noise.addcmul_(v, u, value=0.5)).sum((0, 2))
    return Paths(states[-1], log_ratio, states, features)


def differentiable_log_ratio(process: Process, control: Control | Field, paths: Paths) -> Tensor:
    """The log-ratio of kept paths as a function of the control, with the paths held fixed.

    Its backward pass evaluates the network again, on many steps at once and a piece at a time.
    That is faster than a graph through the loop, and its activations do not grow with the steps.
    """
    if paths.states is None:
        raise ValueError("The paths were not kept.")
    laid = Control.of(control, process.times[:-1])
    if isinstance(control, Control | nn.Module):
        return _Replay.apply(process, laid, paths, laid.table, *laid.parameters)
    # A function does not say what it depends on, so autograd must keep all the steps.
    pieces = _pieces(process, laid.field, laid.table, paths.states, None, paths.kicks)
    return paths.log_ratio - sum(((u - u.detach()) * noise).sum((0, 2)) for u, noise, _ in pieces)


def _pieces(
    process: Process,
    field: Callable[[Tensor, Tensor, Tensor | None], Tensor],
    table: Tensor,
    states: Tensor,
    features: Tensor | None,
    kicks: Tensor | None = None,
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """For each run of steps: the control, the noise that it implies, and the step variances."""
    length = max(1, _PIECE // states.shape[1])
    for first in range(0, len(table), length):
        steps = slice(first, first + length)
        x, v = states[:-1][steps], process.variance[steps, None, None]
        u = field(table[steps, None], x, None if features is None else features[steps])
        kick = states[1:][steps] - process.passive_mean(steps, x) if kicks is None else kicks[steps]
        noise = kick.addcmul(v, u.detach(), value=-1)
        yield u, noise, v


class _Replay(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, process: Process, control: Control, paths: Paths, *_: Tensor) -> Tensor:
        ctx.job = process, control, paths
        return paths.log_ratio.clone()

    @staticmethod
    def backward(ctx: Any, *cotangents: Tensor) -> tuple[Tensor | None, ...]:
        process, control, paths = ctx.job
        if control.fused and paths.kicks is None:
            return None, None, None, *_fused_gradients(process, control, paths, cotangents[0])
        inputs = [control.table.detach().requires_grad_(), *control.parameters]
        totals = [torch.zeros_like(each) for each in inputs]
        weight = -cotangents[0].unsqueeze(-1)
        with torch.enable_grad():
            for u, noise, _ in _pieces(
                process, control.field, inputs[0], paths.states, paths.features, paths.kicks
            ):
                # The derivative of the log-ratio in u is minus the noise.
                parts = torch.autograd.grad(u, inputs, noise.mul_(weight), materialize_grads=True)
                for total, part in zip(totals, parts, strict=True):
                    total += part
        return None, None, None, *totals


def _fused_gradients(
    process: Process, control: Control, paths: Paths, cotangent: Tensor
) -> list[Tensor]:
    assert control.fused and paths.states is not None
    table, states, rows, others = control.table.detach(), paths.states, [], []
    length = even_length(len(table), max(1, PIECE // states.shape[1]))
    for first in range(0, len(table), length):
        steps = slice(first, first + length)
        x, features = states[:-1][steps], None if paths.features is None else paths.features[steps]
        row, other = control.fused.pull(
            table[steps, None], process.variance[steps, None, None], x, features,
            process.passive_mean(steps, x), states[1:][steps], cotangent.unsqueeze(-1),
            whole=len(x) == length,
        )  # fmt: skip
        rows.append(row[:, 0])
        others.append(other)
    return [torch.cat(rows), *(torch.stack(each).sum(0) for each in zip(*others, strict=True))]
