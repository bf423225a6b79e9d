"""torch's CPU threads, on a machine that other programs use too.

OpenMP threads spin while they wait for one another. That is fastest on an idle machine, and several
times slower than one thread where the thread that they wait for has lost its core. Using fewer
threads would change the order of sums, and with it the run. So under load they sleep instead.
"""

import contextlib
import ctypes
import os
import sys
import threading
import time
from collections.abc import Iterator

import psutil
import torch

_SECONDS_BETWEEN_LOOKS = 0.1
# In cores. The kernel counts in hundredths of a second, so less than this is noise.
_OVERLOAD = 0.3


@contextlib.contextmanager
def cpu_threads(count: int | None, ranks: int = 1) -> Iterator[None]:
    """Meanwhile torch uses `count` threads, or as many as before, which yield to other programs.

    Args:
        ranks: On this node. Without a `count`, they share the threads while they train.
    """
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    count = count or before // ranks
    with contextlib.ExitStack() as stack:
        stack.callback(torch.set_num_threads, before)
        if count > 1 and sys.platform == "linux":
            done = threading.Event()
            threading.Thread(target=_watch, args=(count, done), daemon=True).start()
            stack.callback(done.set)
        yield


@contextlib.contextmanager
def one_thread(wanted: bool = True) -> Iterator[None]:
    """For work too small to gain from more, which under load would only wait for them."""
    before = torch.get_num_threads()
    torch.set_num_threads(1 if wanted else before)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def _watch(count: int, done: threading.Event) -> None:
    cores, relief = os.sched_getaffinity(0), None
    then = _clocks(cores)
    while not done.wait(_SECONDS_BETWEEN_LOOKS):
        now = _clocks(cores)
        wall, busy, own = (new - old for new, old in zip(now, then, strict=True))
        crowded, then = (busy - own) / wall + count > len(cores) + _OVERLOAD, now
        if crowded and not relief:
            relief = threading.Event()
            threading.Thread(target=_stop_spinning, args=(len(cores), relief), daemon=True).start()
        elif relief and not crowded:
            relief.set()
            relief = None
    if relief:
        relief.set()


def _clocks(cores: set[int]) -> tuple[float, float, float]:
    """In seconds: the time, the work done on these cores, and that of this process."""
    times = [each for i, each in enumerate(psutil.cpu_times(percpu=True)) if i in cores]
    busy = sum(each.user + each.nice + each.system for each in times)
    return time.monotonic(), busy, time.process_time()


def _stop_spinning(cores: int, until: threading.Event) -> None:
    """Hold a second, idle team of threads, which ends with the thread that calls this.

    GNU OpenMP reads its wait policy only as it loads. But with more threads than cores it spins 100
    times in place of 300,000: see GOMP_SPINCOUNT in its manual.
    """
    with contextlib.suppress(AttributeError, OSError):  # a torch that was built without it
        openmp = ctypes.CDLL(torch._C.__file__)
        openmp.GOMP_parallel(openmp.omp_get_thread_num, None, cores + 1, 0)
        until.wait()
