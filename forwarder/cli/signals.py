"""SIGINT and SIGTERM during a job: stop cleanly, and within a bounded time."""

import os
import signal
import threading
from collections.abc import Callable
from types import FrameType

from forwarder.log import log

GRACE_SECONDS = 10


class Signals:
    """The first signal raises KeyboardInterrupt in the main thread, unless signals are held."""

    def __init__(self) -> None:
        self.is_decided: Callable[[], bool] = lambda: False
        self._held = self._seen = False
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, self._handle)

    def hold(self) -> None:
        self._held = True

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._seen:
            return
        self._seen = True
        deadline = threading.Timer(GRACE_SECONDS, self._give_up)
        deadline.daemon = True
        deadline.start()
        if not self._held and not self.is_decided():
            raise KeyboardInterrupt(f"stopped by {signal.Signals(number).name}")

    def _give_up(self) -> None:
        log.error("could not end in time; the next run, or `forwarder cleanup`, settles this one")
        os._exit(3 if self.is_decided() else 1)
