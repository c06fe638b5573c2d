"""How much of the journal LZ4 compresses in full.

Its search is slower than a good disk, so on a daemon that is short of CPU it would be the limit itself. Its
time goes by the bytes that it puts out, and those are earned: by the clock, which covers any ordinary load,
and by waiting for the disk, so that a slow one gets everything compressed. So does a journal with a backlog,
where it is room that counts.
"""

import time

_EARNED_A_SECOND, _EARNED_A_SECOND_OF_WAITING = 1e6, 100e6
_MOST_SAVED = 2e6
_GOOD_SYNC_SECONDS, _GOOD_DISK_BYTES_A_SECOND = 0.004, 500e6
_LONGEST_LEAD_SECONDS = 0.1


class Allowance:
    """Threads share it with no lock: an update that is lost only lets one message more or less through."""

    def __init__(self) -> None:
        self.has_backlog = False
        self._bytes = _MOST_SAVED
        self._earned_at = time.monotonic()
        self._lead = 0.0
        """Seconds by which the disk is ahead of a good one, so that one slow sync earns nothing."""

    def is_spent(self) -> bool:
        if self._bytes <= 0 and time.monotonic() > self._earned_at + 1:  # The writer has been idle.
            self.written(0, 0)
        return self._bytes <= 0 and not self.has_backlog

    def spend(self, size: int) -> None:
        self._bytes = max(self._bytes - size, -_MOST_SAVED)

    def written(self, size: int, seconds: float) -> None:
        """The journal took this long to write and sync so many bytes."""
        since, self._earned_at = self._earned_at, time.monotonic()
        lead = self._lead + _GOOD_SYNC_SECONDS + size / _GOOD_DISK_BYTES_A_SECOND - seconds
        waited, self._lead = max(0, -lead), min(max(0, lead), _LONGEST_LEAD_SECONDS)
        earned = (self._earned_at - since) * _EARNED_A_SECOND + waited * _EARNED_A_SECOND_OF_WAITING
        self._bytes = min(self._bytes + earned, _MOST_SAVED)
