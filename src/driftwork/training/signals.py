"""Turns a signal into a request to stop, which the run honours once it has saved."""

import signal
import threading
from types import FrameType
from typing import Any, Self

from driftwork.core.errors import Interrupted

_SIGNALS = [
    getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)
]


class StopRequest:
    """Within its `with` block the signals set `received`. A second Ctrl-C stops at once.

    Attributes:
        at_once: Set it while there is nothing left to save, and a signal then raises.
    """

    def __init__(self) -> None:
        self.received: int | None = None
        self.at_once = False
        self._previous: dict[int, Any] = {}

    def __enter__(self) -> Self:
        self._previous = self.listen()
        return self

    def __exit__(self, *_: object) -> None:
        for number, handler in self._previous.items():
            signal.signal(number, handler)

    def listen(self) -> dict[int, Any]:
        """Take over the signals, and return the handlers that had them."""
        if threading.current_thread() is not threading.main_thread():
            return {}
        return {number: signal.signal(number, self._note) for number in _SIGNALS}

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
