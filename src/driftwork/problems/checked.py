"""A user's function of tensors, tried before the work starts and named when it fails."""

from collections.abc import Callable
from typing import Any

from torch import Tensor

from driftwork.core.errors import InputError, RunError
from driftwork.devices.portable import Portable
from driftwork.problems.user_code import describe, load_callable


def tried(
    source: str | Callable[..., Any], option: str, shape: tuple[int, ...], *example: Tensor
) -> Callable[..., Tensor]:
    """The function, once it has given finite values of `shape` on the `example` arguments."""
    function = Portable(load_callable(source) if isinstance(source, str) else source)
    takes = " and ".join(str(tuple(each.shape)) if each.ndim else "a number" for each in example)
    advice = f"It must take {takes} to {shape or 'one number'}, in torch."

    def call(*arguments: Tensor) -> Tensor:
        try:
            result = function(*arguments)
        except Exception as error:
            raise RunError(f"{option} failed: {describe(error)}. {advice}") from error
        if not isinstance(result, Tensor):
            raise RunError(f"{option} gave {type(result).__name__}, not a tensor. {advice}")
        return result.to(arguments[-1])

    try:
        result = call(*(each.detach().requires_grad_() for each in example))
    except RunError as error:
        raise InputError(str(error)) from error
    if result.shape != shape:
        raise InputError(f"{option} gave the shape {tuple(result.shape)}. {advice}")
    if not result.isfinite().all():
        raise InputError(f"{option} gave NaN or infinity on a test batch.")
    if not result.requires_grad and result.numel() > 1 and result.std(0).any():
        raise InputError(f"{option} has no torch gradient. {advice}")
    return call
