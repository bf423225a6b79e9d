"""A user's function, checked on a small batch and made safe to call anywhere."""

import traceback
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.graph import saved_tensors_hooks

from driftwork.core.errors import InputError, RunError
from driftwork.devices.gpu import is_out_of_memory
from driftwork.devices.portable import Portable
from driftwork.problems.densities.sentinel import zeroed
from driftwork.problems.user_code import describe

# What a model raises at a point where it is undefined, as when a scale underflows to zero.
_AT_A_POINT = (ValueError, ArithmeticError, AssertionError, torch.linalg.LinAlgError)
_BATCH_BYTES = 8e6
_MOST_ERRORS = 3


class StoppedWorking(RunError):
    """The function's error does not depend on the point."""


@dataclass(frozen=True)
class UserFunction:
    """A function from `(n, d)` to `(n,)`, its factor to a log-density, and what it takes.

    Attributes:
        example: One row on which it has worked.
        errors: The first that it raised from each place in its code.
    """

    function: Portable
    name: str
    factor: float
    dtype: torch.dtype
    example: Tensor
    numpy: bool = False
    sentinel: float | None = None
    batch: int = 1024
    errors: dict[tuple[int, ...], str] = field(default_factory=dict)

    @staticmethod
    def probe(
        function: Callable[[Any], Any],
        name: str,
        factor: float,
        x: Tensor,
        dtypes: list[torch.dtype],
        advice: str = "",
    ) -> "UserFunction":
        """Find the first way of calling `function` that works on the points `x`."""
        ways = [UserFunction(Portable(function), name, factor, each, x[:1]) for each in dtypes]
        errors = []
        for way in [*ways, replace(ways[0], dtype=torch.float64, numpy=True)]:
            try:
                way._call(x)
            except Exception as error:
                if isinstance(error, InputError) or is_out_of_memory(error):
                    raise
                errors.append(error)
            else:
                return way._sized(x)
        # A complaint about the dtype only says that this was the wrong way to call it.
        cause = next((e for e in errors if "Double" not in str(e).title()), errors[0])
        advice = advice or (
            "If it is defined on part of the space only, set target.lower and target.upper or, "
            "where that part is not a box, return -inf outside it."
            if isinstance(cause, ValueError)
            else f"It must take a whole batch, a tensor of shape (n, {x.shape[1]}), and not one "
            "point; check that, and target.dim."
        )
        raise InputError(f"{name} failed on a test batch: {describe(cause)}. {advice}") from cause

    def __call__(self, x: Tensor) -> Tensor:
        """The values at `x`. A point at which the function raises gets NaN."""
        if len(x) > self.batch:
            return torch.cat([self(part) for part in x.split(self.batch)])
        if (values := self._unless_raised(x)) is not None:
            return values
        # An error that is not the point's doing, such as a closed file, would never end. The
        # example is tried twice, so that a simulator's rare fault does not end the run.
        if self._unless_raised(self.example) is None:
            try:
                self._call(self.example)
            except _AT_A_POINT as error:
                raise StoppedWorking(
                    f"{self.name} now fails even at a point where it had worked: {describe(error)}."
                ) from error
        # Such points are usually the far ones. Side by side, they spoil fewer parts.
        order = x.detach().abs().amax(-1).argsort()
        return self._in_parts(x[order])[order.argsort()]

    def raised(self) -> list[str]:
        texts = [*dict.fromkeys(self.errors.values())][:_MOST_ERRORS]
        return [f"{self.name} raised an error at some points: {text}." for text in texts]

    def _in_parts(self, x: Tensor) -> Tensor:
        """The values of a batch that has raised as a whole."""
        if len(x) == 1:
            return x[:, 0] * torch.nan
        tried = ((part, self._unless_raised(part)) for part in x.chunk(8))
        return torch.cat([self._in_parts(p) if values is None else values for p, values in tried])

    def _unless_raised(self, x: Tensor) -> Tensor | None:
        try:
            return self._call(x)
        except InputError:
            raise
        except _AT_A_POINT as error:
            place = tuple(line for _, line in traceback.walk_tb(error.__traceback__))
            if place not in self.errors:
                self.errors[place] = describe(error)
            return None
        except Exception as error:
            raise RunError(f"{self.name} failed: {describe(error)}.") from error

    def check(self, x: Tensor) -> None:
        """Refuse a function whose values at the points `x` cannot be those of a log-density."""
        values = self(x)
        for bad, what in [(values.isnan(), "NaN"), (values.isposinf(), "an infinite density")]:
            if bad.any():
                point = [float(f"{v:.3g}") for v in x[bad][0, :8].tolist()]
                raise InputError(
                    f"{self.name} gave {what} at {int(bad.sum())} of {len(x)} test points, such as "
                    f"{point}. Where the density is zero, return a log-density of -inf or set "
                    "target.lower and target.upper."
                )
        again = torch.cat([self(x[-7:]), self(x[:1])])
        if not torch.allclose(again, torch.cat([values[-7:], values[:1]]), rtol=1e-3, atol=1e-3):
            raise InputError(
                f"{self.name} gave other values for the same points in a smaller batch. Each "
                "row's value must depend on that row alone: look for randomness, or for a sum, "
                "mean or softmax over the first axis."
            )

    def is_differentiable(self, x: Tensor) -> bool:
        with torch.enable_grad():
            x = x.detach().requires_grad_()
            try:
                return torch.autograd.grad(self._call(x).sum(), x)[0] is not None
            except (RuntimeError, TypeError) as error:
                if is_out_of_memory(error):
                    raise
                return False

    def notes(self, device: torch.device) -> list[str]:
        if device.type == "cpu" or not self.function.moves(device):
            return []
        return [
            f"{self.name} uses tensors or code on the CPU, so each call copies to and from the "
            "GPU. The results are the same, but hardware=cpu may be faster."
        ]

    def resolution(self, x: Tensor) -> float:
        """The relative rounding error, in whichever is coarser of the argument and the result."""
        result = self._result(x)
        kinds = [self.dtype, *([result.dtype] if result.is_floating_point() else [])]
        return max(torch.finfo(kind).eps for kind in kinds)

    def _sized(self, x: Tensor) -> "UserFunction":
        """Set the batch by what autograd keeps for each point, which grows with the user's data."""
        kept: list[int] = []

        def keep(tensor: Tensor) -> Tensor:
            kept.append(tensor.nbytes)
            return tensor.detach()

        def size(rows: Tensor) -> int:
            kept.clear()
            with saved_tensors_hooks(keep, lambda tensor: tensor):
                self.is_differentiable(rows)
            return sum(kept)

        each = (size(x[:16]) - size(x[:8])) / 8
        batch = min(max(int(_BATCH_BYTES / each), 16), 4096) if each > 0 else self.batch
        return replace(self, batch=batch)

    def _call(self, x: Tensor) -> Tensor:
        values = self._result(x).to(x) * self.factor
        return values if self.sentinel is None else zeroed(values, self.sentinel)

    def _result(self, x: Tensor) -> Tensor:
        x = x.to(self.dtype)
        with np.errstate(all="ignore"):
            # A copy, so that a function that writes to its argument cannot move the particles.
            result = self.function(x.numpy(force=True).copy() if self.numpy else x)
        if not isinstance(result, Tensor | np.ndarray):
            raise InputError(
                f"{self.name} must return a tensor of shape (n,), not {type(result).__name__}."
            )
        values = torch.as_tensor(result.copy() if isinstance(result, np.ndarray) else result)
        if values.shape not in [(len(x),), (len(x), 1)] and not (len(x) == 1 == values.numel()):
            raise InputError(
                f"{self.name} must return one value for each row: given shape {tuple(x.shape)}, "
                f"it returned shape {tuple(values.shape)}, not ({len(x)},)."
            )
        if values.is_complex() or values.dtype == torch.bool:
            raise InputError(f"{self.name} must return real numbers, not {values.dtype}.")
        return values.reshape(-1)
