"""The newest frames, still in memory, so that routes that keep up never read the journal's files."""

import threading
from bisect import bisect_right
from collections import defaultdict, deque
from collections.abc import Sequence
from operator import attrgetter
from typing import NamedTuple

from receiver.journal.frames import Frame
from receiver.spool import LARGEST_IN_MEMORY

SIZE = LARGEST_IN_MEMORY
"""So a message that is a mapped file never stays."""
_FRAME_OVERHEAD = 2048


class _Group(NamedTuple):
    """The frames of one sync, which leave together."""

    length: int
    ends: dict[tuple[int, ...], int]
    """Like `sizes`, by the routes that the frames are for."""
    sizes: dict[tuple[int, ...], int]


class Tail:
    def __init__(self, position: int) -> None:
        self._start = position
        self._frames: list[Frame] = []
        self._groups: deque[_Group] = deque()
        self._size = 0
        self._missed = 0
        """The bytes that left while a route still wanted them, less those that left later and were not."""
        self._passed: dict[int, int] = {}
        """By route, how far it has taken its frames."""
        self._dropped: dict[int, int] = {}
        """By route, the end of its last frame that has left."""
        self._lock = threading.Lock()

    @property
    def is_overrun(self) -> bool:
        """Whether, of late, most bytes have left it before their routes came for them."""
        return self._missed > SIZE // 4

    def extend(self, frames: Sequence[Frame]) -> None:
        group = _Group(len(frames), {}, defaultdict(int))
        for frame in frames:
            group.ends[frame.label.routes] = frame.end
            group.sizes[frame.label.routes] += frame.size + _FRAME_OVERHEAD
        with self._lock:
            self._frames += frames
            self._groups.append(group)
            self._size += sum(group.sizes.values())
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
        count = 0
        while self._groups:
            length, ends, sizes = self._groups[0]
            wanted = sum(sizes[routes] for routes, end in ends.items() if self._is_wanted(routes, end))
            if wanted and self._size <= SIZE:
                break
            self._groups.popleft()
            for routes, end in ends.items():
                for route in routes:
                    self._dropped[route] = max(end, self._dropped.get(route, end))
            size = sum(sizes.values())
            count, self._size = count + length, self._size - size
            if size <= SIZE:
                taken = size - wanted
                self._missed = min(max(0, self._missed + wanted - taken), SIZE)
        del self._frames[:count]

    def _is_wanted(self, routes: tuple[int, ...], end: int) -> bool:
        return any(self._passed.get(route, 0) < end for route in routes)
