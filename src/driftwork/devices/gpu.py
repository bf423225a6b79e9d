"""Faults that only a GPU has: too little memory, and kernels that need a compiler."""

import contextlib
import re
from collections.abc import Iterator

import torch

from driftwork.core.errors import RunError

# Outside torch's allocator, as when another program has filled the GPU, there is only the text.
_NO_MEMORY = re.compile("CUDA (error: )?out of memory|_STATUS_ALLOC_FAILED")


def is_out_of_memory(error: BaseException | None) -> bool:
    """Whether the GPU's memory is the cause, however the error has been wrapped."""
    return error is not None and (
        isinstance(error, torch.OutOfMemoryError)
        or bool(_NO_MEMORY.search(str(error)))
        or is_out_of_memory(error.__cause__)
    )


@contextlib.contextmanager
def memory_advice(remedy: str) -> Iterator[None]:
    """Replace torch's report on its allocator by the `remedy`. It also serves as a decorator."""
    try:
        yield
    except Exception as error:
        if not is_out_of_memory(error):
            raise
        raise RunError(
            f"The GPU ran out of memory. {remedy}, or stop other programs that use it. With "
            "CUDA_VISIBLE_DEVICES set to nothing, the CPU is used."
        ) from None


def use_prebuilt_kernels() -> None:
    """Since 2.13 torch sends some products to Triton, which needs a C compiler and Python.h.

    TORCH_DISABLE_NATIVE_JIT=1 does the same, but only if it is set before torch is imported.
    """
    if triton := getattr(getattr(torch.backends, "python_native", None), "triton", None):
        triton.disable()
