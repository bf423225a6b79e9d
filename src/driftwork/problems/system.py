"""A controlled system as its user writes it down, and the checks that make it `Dynamics`."""

import inspect
import math
import numbers
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from driftwork.core.errors import InputError
from driftwork.core.options import MAX_DIM
from driftwork.core.random import normal, stream
from driftwork.core.system import Dynamics, Timed
from driftwork.numerics.transport.points import as_tensor
from driftwork.problems.checked import tried


@dataclass(frozen=True, kw_only=True)
class System:
    """dx = drift dt + control (u dt + √noise dW). A path earns the running reward, less
    control_cost |u|² / 2, over time, and the terminal reward at the end.

    The functions are in torch, and take a batch x `(n, d)`.

    Attributes:
        drift, running: Of `(t, x)` with a scalar t, or of x alone, giving `(n, d)` and `(n,)`.
        terminal: Of x, giving `(n,)`.
        event: Of x, giving `(n,)`: positive in a set that paths may end in, and rising towards it.
        noise: The variance that each entry of W gains in a unit of time.
        control: A matrix `(d, m)`; by default, the identity.
        limit: The largest size of each entry of u.
        period: For each coordinate, its period if it is an angle, or else None.
        box: The lower and the upper corner of a grid; by default, around the paths.
    """

    start: Any
    horizon: float = 1.0
    noise: float = 1.0
    drift: Callable[..., Tensor] | None = None
    running: Callable[..., Tensor] | None = None
    terminal: Callable[[Tensor], Tensor] | None = None
    event: Callable[[Tensor], Tensor] | None = None
    control: Any = None
    control_cost: float = 1.0
    limit: float | None = None
    time_steps: int = 100
    period: list[float | None] | None = None
    box: Any = None
    names: list[str] | None = None

    def __call__(self) -> "System":
        """So that a system serves as its own factory."""
        return self

    def dynamics(self, like: Tensor) -> Dynamics:
        for name in ("horizon", "noise", "control_cost", "time_steps"):
            require_positive(getattr(self, name), name)
        require_positive(1 if self.limit is None else self.limit, "limit")
        start = finite_array(self.start, "start", None).reshape(-1).to(like)
        if not 0 < (dim := len(start)) <= MAX_DIM:
            raise InputError(f"The system's start must have 1 to {MAX_DIM:,} entries.")
        control = torch.eye(dim) if self.control is None else self.control
        control = finite_array(control, "control", dim).reshape(dim, -1).to(like)
        if not control.any(0).all():
            raise InputError(
                "Each column of the system's control matrix must have an entry that is not zero."
            )
        periods = [each or 0 for each in self.period or [0] * dim]
        period = finite_array(periods, "period", dim).to(like)
        box = None if self.box is None else finite_array(self.box, "box", 2).reshape(2, -1).to(like)
        if box is not None and not (
            box.shape[1] == dim
            and (box[0] < box[1]).all()
            and (period > 0).logical_or((box[0] <= start) & (start <= box[1])).all()
        ):
            raise InputError(
                "The system's box must be a lower and an upper corner, around the start."
            )
        if self.names is not None and not len(self.names) == len({*self.names}) == dim:
            raise InputError(f"The system needs {dim} different names.")

        x = start + 1e-3 * normal((dim + 31, dim), start, stream(0, device=like.device))
        drift = _timed(self.drift, "drift", x.shape, x)
        running = _timed(self.running, "running", x.shape[:1], x)
        terminal, event = (
            each and tried(each, f"The system's {name}", x.shape[:1], x)
            for name, each in [("terminal", self.terminal), ("event", self.event)]
        )
        if event and len(event(x).unique()) == 1:
            raise InputError(
                "The system's event must rise towards its set, as x[:, 0] - 5 does for x > 5."
            )
        return Dynamics(
            drift, running, terminal, event, start, control, period, box, float(self.noise),
            float(self.control_cost), float(self.horizon), int(self.time_steps), self.limit,
            not any(map(_takes_time, filter(None, [self.drift, self.running]))),
        )  # fmt: skip


def require_positive(value: Any, name: str) -> None:
    if not (isinstance(value, numbers.Real) and 0 < float(value) < math.inf):
        raise InputError(f"The system's {name} must be a number above zero, not {value!r}.")


def finite_array(values: Any, name: str, rows: int | None) -> Tensor:
    array = as_tensor(values, f"The system's {name}").detach().cpu()
    if not array.isfinite().all() or (rows and array.shape[:1] != (rows,)):
        raise InputError(f"The system's {name} must be finite{f', with {rows} rows' * bool(rows)}.")
    return array


def _takes_time(function: Callable[..., Any]) -> bool:
    try:
        inspect.signature(getattr(function, "forward", function)).bind(None)
    except TypeError:
        return True
    except ValueError:
        # torch's own functions have no signature, and take one argument.
        pass
    return False


def _timed(function: Any, name: str, shape: tuple[int, ...], x: Tensor) -> Timed | None:
    if function is None:
        return None
    if not callable(function):
        raise InputError(f"The system's {name} must be a function.")
    if _takes_time(function):
        timed = tried(function, f"The system's {name}", tuple(shape), x.new_zeros(()), x)
        return lambda t, x: timed(x.new_full((), t), x)
    plain = tried(function, f"The system's {name}", tuple(shape), x)
    return lambda t, x: plain(x)
