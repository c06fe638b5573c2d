"""The newest frames, still in memory, so that routes that keep up never read the journal's files."""

import threading
from bisect import bisect_right
from collections.abc import Iterable
from operator import attrgetter

from receiver.journal.frames import Frame
from receiver.spool import LARGEST_IN_MEMORY

SIZE = LARGEST_IN_MEMORY
"""So a message that is a mapped file never stays."""
_FRAME_OVERHEAD = 2048


class Tail:
    def __init__(self, position: int) -> None:
        self._start = position
        self._frames: list[Frame] = []
        self._size = self._missed = 0
        self._passed: dict[int, int] = {}
        self._dropped: dict[int, int] = {}
        """These two are positions, by route."""
        self._lock = threading.Lock()

    @property
    def is_overrun(self) -> bool:
        """Whether, of late, most bytes have left it before their routes came for them."""
        return self._missed > SIZE // 4

    def extend(self, frames: Iterable[Frame]) -> None:
        with self._lock:
            for frame in frames:
                self._frames.append(frame)
                self._size += frame.size + _FRAME_OVERHEAD
            self._shrink()

    def passed(self, route: int, position: int) -> None:
        """The route has taken its frames up to here."""
        with self._lock:
            self._passed[route] = position
            self._shrink()

    def since(self, route: int, position: int) -> list[Frame] | None:
        """Those of all routes. None if it no longer has all of this route's."""
        with self._lock:
            if position < self._dropped.get(route, self._start):
                return None
            return self._frames[bisect_right(self._frames, position, key=attrgetter("end")) :]

    def _shrink(self) -> None:
        for count, frame in enumerate(self._frames):
            is_wanted = False
            for route in frame.label.routes:
                is_wanted |= self._passed.get(route, 0) < frame.end
            if is_wanted and self._size <= SIZE:
                del self._frames[:count]
                return
            for route in frame.label.routes:
                self._dropped[route] = frame.end
            self._size -= frame.size + _FRAME_OVERHEAD
            self._missed = min(max(0, self._missed + (frame.size if is_wanted else -frame.size)), SIZE)
        self._frames.clear()
