"""The newest frames, still in memory, so that routes that keep up never read the journal's files."""

from bisect import bisect_right
from collections.abc import Iterable
from operator import attrgetter

from receiver.journal.frames import Frame
from receiver.spool import LARGEST_IN_MEMORY

_SIZE = LARGEST_IN_MEMORY
"""So a message that is a mapped file never stays."""
_FRAME_OVERHEAD = 2048


class Tail:
    """The journal's lock guards it."""

    def __init__(self, position: int) -> None:
        self._start = position
        """It has every frame from here on."""
        self._frames: list[Frame] = []
        self._size = 0

    def extend(self, frames: Iterable[Frame]) -> None:
        for frame in frames:
            self._frames.append(frame)
            self._size += frame.size + _FRAME_OVERHEAD
        count = 0
        while self._size > _SIZE:
            oldest, count = self._frames[count], count + 1
            self._start, self._size = oldest.end, self._size - oldest.size - _FRAME_OVERHEAD
        del self._frames[:count]

    def since(self, position: int) -> list[Frame] | None:
        """None if it does not reach back that far."""
        if position < self._start:
            return None
        return self._frames[bisect_right(self._frames, position, key=attrgetter("end")) :]
