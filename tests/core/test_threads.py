import sys
import threading
import time

import pytest
import torch

from driftwork.devices import threads


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have another OpenMP")
def test_threads_sleep_only_under_load_and_give_the_same_sums(monkeypatch):
    load, sleeping, awake = [0.0], threading.Event(), threading.Event()
    stop_spinning, ticks, busy = threads._stop_spinning, iter(range(10**9)), [0.0]

    def clocks(cores):
        busy[0] += load[0] * len(cores)
        return next(ticks), busy[0], 0.0

    def watched(*arguments):
        sleeping.set()
        stop_spinning(*arguments)
        awake.set()

    monkeypatch.setattr(threads, "_SECONDS_BETWEEN_LOOKS", 0.005)
    monkeypatch.setattr(threads, "_clocks", clocks)
    monkeypatch.setattr(threads, "_stop_spinning", watched)
    monkeypatch.setattr(threads.os, "sched_getaffinity", lambda _: {0, 1})
    x = torch.randn(10**6, generator=torch.Generator().manual_seed(0))
    with threads.cpu_threads(2):
        idle = x.sum()
        time.sleep(0.05)
        assert not sleeping.is_set()
        load[0] = 0.5
        assert sleeping.wait(30)
        assert (x.sum(), torch.get_num_threads()) == (idle, 2)
        load[0] = 0.0
        assert awake.wait(30)
    assert torch.get_num_threads() == 1
