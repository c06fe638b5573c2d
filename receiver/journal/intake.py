"""Agents' messages on their way to the journal, within one budget of memory.

Half of the budget is for whole messages that wait for the writer: past it, agents are paused. The
other half is for unfinished messages: past it, they go to disk. A pause therefore never waits for
bytes that only a paused connection could send.
"""

import asyncio
import time
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Protocol

from protocol.errors import ProtocolError
from receiver.config import LimitOptions
from receiver.journal.store import Journal
from receiver.journal.writer import JournalWriter, Routes, Submission
from receiver.spool import LARGEST_IN_MEMORY

ACK_SECONDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, float("inf"))


class Sender(Protocol):
    """All that a source is to the journal: it submits tagged entries, and learns when they are durable."""

    def stored(self, chunks: Sequence[bytes], error: ProtocolError | None) -> None:
        """One submission is synced, as far as the first message that was refused. It gets their ids."""

    def pause(self, reason: str) -> None: ...

    def resume(self, reason: str) -> None: ...


@dataclass
class IntakeCounts:
    paused_seconds: float = 0
    """Of the pauses that have ended; `Intake.paused_since` has the present one."""
    ack_seconds: float = 0
    acks: list[int] = field(default_factory=lambda: [0] * len(ACK_SECONDS))
    """How many acks took up to each of `ACK_SECONDS`, from the message's last byte."""


class Intake:
    """Lives in the loop's thread."""

    def __init__(self, journal: Journal, routes: Routes, limits: LimitOptions, data_dir: Path) -> None:
        self.counts = IntakeCounts()
        self.spool_directory = data_dir
        self._journal = journal
        self.held = 0
        self.spooled = 0
        """Bytes of agents' unfinished messages on disk."""
        self.queued = 0
        """Bytes of whole messages that wait for the writer."""
        self._memory = 0
        self._is_hurrying = False
        self._memory_by_sender: dict[object, int] = {}
        self.paused_since: float | None = None
        self._max_held = limits.max_buffered // 2
        self._max_queued = min(limits.max_buffered // 2, journal.max_size)
        self._waiting: dict[Sender, None] = {}
        loop = asyncio.get_running_loop()
        self.writer = JournalWriter(
            journal,
            routes,
            limits.max_message_size,
            data_dir,
            lambda stored: loop.call_soon_threadsafe(self._stored, stored),
        )

    @property
    def congested(self) -> bool:
        return self._memory > self._max_queued

    @property
    def crowded(self) -> bool:
        return self.held > self._max_held

    def must_wait(self, sender: Sender) -> bool:
        """One sender whose messages are slow to prepare must not use up the budget of all."""
        return self.congested or self._memory_by_sender.get(sender, 0) >= LARGEST_IN_MEMORY

    def why_stalled(self) -> str | None:
        """For a source that can ask its sender to come back, in place of holding it."""
        if self.writer.disk_error:
            return "the disk refuses the journal's writes"
        if not self._journal.is_full:
            return None
        if not self.queued:  # The writer ends the last file, which can then be deleted.
            self.enqueue(Submission([], lambda *_: None, is_awaited=True))
        return "the journal is full"

    def enqueue(self, submission: Submission) -> None:
        self.queued += submission.size
        self._memory += submission.memory
        sender = submission.sender
        self._memory_by_sender[sender] = self._memory_by_sender.get(sender, 0) + submission.memory
        self.writer.submit(submission)
        if submission.is_awaited and not self._is_hurrying:
            self._is_hurrying = True  # All that this turn of the loop reads shares one sync.
            asyncio.get_running_loop().call_soon(self._hurry)

    def _hurry(self) -> None:
        self._is_hurrying = False
        self.writer.hurry()

    def wait(self, sender: Sender) -> None:
        """Pause it until the writer has caught up."""
        sender.pause("journal")
        self._waiting[sender] = None
        self.paused_since = self.paused_since or time.monotonic()

    def forget(self, sender: Sender) -> None:
        self._waiting.pop(sender, None)

    def _stored(self, submissions: list[Submission]) -> None:
        now = time.time_ns()
        for submission in submissions:
            self.queued -= submission.size
            self._memory -= submission.memory
            if left := self._memory_by_sender.pop(submission.sender, 0) - submission.memory:
                self._memory_by_sender[submission.sender] = left
            if acks := len(submission.chunks):
                seconds = max(0, now - submission.arrived_ns) / 1e9
                self.counts.ack_seconds += seconds * acks
                self.counts.acks[bisect_left(ACK_SECONDS, seconds)] += acks
            submission.on_stored(submission.chunks, submission.error)
        if self.paused_since and self._memory <= self._max_queued // 2:
            for sender in reversed(list(self._waiting)):  # those that got the least before the pause go first
                if not self.must_wait(sender):
                    del self._waiting[sender]
                    sender.resume("journal")
            if not self._waiting:
                self.counts.paused_seconds += time.monotonic() - self.paused_since
                self.paused_since = None
