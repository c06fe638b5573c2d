"""How much time may go into compressing the journal.

LZ4 is slower than a good disk, so on a daemon that is short of CPU it would be the limit itself. Time for
it is earned by the clock, which covers any ordinary load, and by waiting for the disk, so that a slow one
gets all messages compressed. So does a journal that has a backlog, where it is room that counts.
"""

import time

from protocol.native import Buffer
from receiver.journal.frames import compress
from receiver.journal.store import Journal

_SHARE_OF_CLOCK, _SHARE_OF_DISK = 0.05, 0.25
_MOST_SAVED_SECONDS = 0.02
_BACKLOG_SEGMENTS = 3


class Allowance:
    """Threads share it with no lock: an update that is lost only lets one message more or less through."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._seconds = _MOST_SAVED_SECONDS
        self._earned_at = time.monotonic()
        self._has_backlog = False

    def compress(self, entries: Buffer) -> Buffer:
        now = time.monotonic()
        earned, self._earned_at = (now - self._earned_at) * _SHARE_OF_CLOCK, now
        self._seconds = min(self._seconds + earned, _MOST_SAVED_SECONDS)
        if self._has_backlog:
            return compress(entries)
        if self._seconds <= 0:
            return entries
        began = time.thread_time()
        body = compress(entries)
        self._seconds -= time.thread_time() - began
        return body

    def written(self, seconds: float) -> None:
        """The journal took this long to write and sync a group."""
        self._seconds += seconds * _SHARE_OF_DISK
        self._has_backlog = self._journal.size > _BACKLOG_SEGMENTS * self._journal.segment_size
