"""Turns a signal into a request to stop, which the run honours once it has saved."""

import signal
import threading
from types import FrameType
from typing import Any, Self

from driftwork.core.errors import Interrupted

SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)
]


class StopRequest:
    """Within its `with` block the signals set `received`. A second Ctrl-C stops at once.

    Attributes:
        at_once: Set it while there is nothing left to save, and a signal then raises.
    """

    def __init__(self, at_once: bool = False) -> None:
        self.received: int | None = None
        self.at_once = at_once
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._previous = {number: signal.signal(number, self._note) for number in SIGNALS}
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def honour(self) -> None:
        if self.received is not None:
            raise Interrupted(self.received)

    def _note(self, number: int, frame: FrameType | None) -> None:
        if self.received == number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number
        if self.at_once:
            self.at_once = False
            self.honour()
