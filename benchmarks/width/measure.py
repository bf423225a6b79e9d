"""The time and peak memory of a process, and the arithmetic of its matrix products (Linux)."""

import json
import math
import os
import subprocess
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

_PRODUCTS = {"mm": 0, "bmm": 0, "mv": 0, "addmm": 1, "baddbmm": 1}


def process(command: list[str]) -> dict[str, Any]:
    started = time.perf_counter()
    # A child's peak starts at its parent's size, unless a small process stands between them.
    done = subprocess.run(
        ["time", "-f", "%M", *command], capture_output=True, text=True, check=False
    )
    if done.returncode:
        raise RuntimeError(done.stderr[-1500:])
    megabytes = int(done.stderr.split()[-1]) / 1024
    return {"seconds": time.perf_counter() - started, "mb": megabytes, "out": done.stdout}


def forked(work: Callable[[], Any]) -> Any:
    """In a copy of this process, whose imports are done and whose threads have never started."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        try:
            with os.fdopen(writer, "w") as pipe, warnings.catch_warnings(action="ignore"):
                json.dump(work(), pipe)
        except BaseException:
            traceback.print_exc()
        os._exit(0)
    os.close(writer)
    with os.fdopen(reader) as pipe:
        text = pipe.read()
    os.waitpid(child, 0)
    if not text:
        raise RuntimeError("It failed in Python.")
    return json.loads(text)


def call(work: Callable[[], Any], rates: dict[str, float]) -> tuple[Any, dict[str, float]]:
    """Its result, seconds and peak memory, and how long its products take at `rates`.

    Counting them adds some microseconds to each, and lasts: so call this in a fork.
    """
    operations: Counter[str] = Counter()
    library = torch.library.Library("aten", "IMPL")

    def counted(name: str, first: int) -> Callable[..., torch.Tensor]:
        into = getattr(torch.ops.aten, name).out

        def product(*given: torch.Tensor, **options: Any) -> torch.Tensor:
            left, right = given[first:]
            operations[str(left.dtype)] += 2 * left.numel() * (name == "mv" or right.shape[-1])
            return into(*given, **options, out=left.new_empty(0))

        return product

    for name, first in _PRODUCTS.items():
        library.impl(name, counted(name, first), "CPU")
    started = time.perf_counter()
    result = work()
    seconds = time.perf_counter() - started
    megabytes = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    products = sum(count / rates.get(kind, math.inf) for kind, count in operations.items())
    return result, {"seconds": seconds, "mb": megabytes, "products": products}


def product_rates() -> dict[str, float]:
    """Operations a second, on matrices that are large enough for the machine's best."""
    rates = {}
    for dtype in (torch.float32, torch.float64):
        x, times = torch.randn(1024, 1024, dtype=dtype), []
        for _ in range(10):
            started = time.perf_counter()
            x @ x
            times.append(time.perf_counter() - started)
        rates[str(dtype)] = 2 * 1024**3 / min(times)
    return rates
