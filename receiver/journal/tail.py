"""The newest frames, still in memory, so that routes that keep up never read the journal's files."""

import threading
from bisect import bisect_right
from collections.abc import Iterable
from operator import attrgetter

from receiver.journal.frames import Frame
from receiver.spool import LARGEST_IN_MEMORY

_SIZE = LARGEST_IN_MEMORY
"""So a message that is a mapped file never stays."""
_NEARLY_FULL = _SIZE // 2
_FRAME_OVERHEAD = 2048
_PATIENCE_SECONDS = 0.05


class Tail:
    def __init__(self, position: int) -> None:
        self.is_overrun = False
        """A route has fallen behind it, and has not caught up since."""
        self._start = position
        """It has every frame from here on."""
        self._frames: list[Frame] = []
        self._size = 0
        self._passed: dict[int, int] = {}
        """By route."""
        self._shrunk = threading.Condition(threading.Lock())

    def await_room(self) -> None:
        """Reading frames back costs more than a quick route lacks, so it gets a moment. A slow one is left
        behind after the first."""
        if self._size > _NEARLY_FULL and not self.is_overrun:
            with self._shrunk:
                self.is_overrun = not self._shrunk.wait_for(self._has_room, _PATIENCE_SECONDS)

    def extend(self, frames: Iterable[Frame]) -> None:
        with self._shrunk:
            for frame in frames:
                self._frames.append(frame)
                self._size += frame.size + _FRAME_OVERHEAD
            self._shrink()

    def passed(self, route: int, position: int) -> None:
        """The route has taken its frames up to here."""
        with self._shrunk:
            self._passed[route] = position
            self._shrink()
            if self._has_room():
                self.is_overrun = False
                self._shrunk.notify()

    def since(self, position: int) -> list[Frame] | None:
        """None if it does not reach back that far."""
        with self._shrunk:
            if position < self._start:
                return None
            return self._frames[bisect_right(self._frames, position, key=attrgetter("end")) :]

    def _has_room(self) -> bool:
        return self._size <= _NEARLY_FULL

    def _shrink(self) -> None:
        for count, frame in enumerate(self._frames):
            if self._size <= _SIZE:
                for route in frame.label.routes:
                    if self._passed.get(route, 0) < frame.end:
                        del self._frames[:count]
                        return
            self._start, self._size = frame.end, self._size - frame.size - _FRAME_OVERHEAD
        self._frames.clear()
