"""The thread that checks messages, drops resends, and syncs the rest to the journal in groups."""

import threading
import time
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from forwarder import faults
from forwarder.errors import Interrupted, describe
from forwarder.log import log
from protocol import entries as codec
from protocol.errors import ProtocolError
from protocol.messages import Message
from protocol.native import Buffer, kernel
from protocol.native.heads import bin_head
from receiver.journal.frames import NO_KEY, Draft, checksum
from receiver.journal.resends import has_content_id, resend_key
from receiver.journal.store import Journal
from receiver.spool import LARGEST_IN_MEMORY, Spool, evict

_GROUP_SIZE = 8 << 20
# Messages that want no ack wait this long, or for this many bytes, to share a sync.
_LINGER_SECONDS, _LINGER_SIZE = 0.02, 2 << 20
_RETRY_SECONDS = 0.5
_MESSAGE_OVERHEAD = 1024
_ENTRIES_A_STEP = 4096


@dataclass(slots=True)
class Submission:
    """Messages from one sender, in order."""

    messages: Sequence[Message]
    on_stored: Callable[[Sequence[bytes], ProtocolError | None], None]
    """Takes the ids to acknowledge, and why the remaining messages were refused."""
    label: bytes | None = None
    """In place of the routes that match the tag."""
    arrived_ns: int = field(default_factory=time.time_ns)
    size: int = 0
    chunks: list[bytes] = field(default_factory=list)
    error: ProtocolError | None = None

    def __post_init__(self) -> None:
        for message in self.messages:
            self.size += len(message.entries) + len(message.chunk or b"") + _MESSAGE_OVERHEAD


@dataclass
class JournalCounts:
    records: int = 0
    bytes: int = 0
    messages: int = 0
    repeats: int = 0
    """Chunks that were acknowledged again and not stored again."""
    syncs: int = 0
    write_errors: int = 0
    full_seconds: float = 0


class JournalWriter:
    def __init__(
        self,
        journal: Journal,
        label: Callable[[str, str], bytes],
        max_message_size: int,
        spool_directory: Path,
        on_stored: Callable[[list[Submission]], Any],
    ) -> None:
        """`label` takes a tag and a signal. It and `on_stored` are called in the writer's thread."""
        self.counts = JournalCounts()
        self.disk_error: str | None = None
        self.waits_for_room = False
        self._journal = journal
        self._label = label
        self._max_message_size = max_message_size
        self._spool_directory = spool_directory
        self._on_stored = on_stored
        self._queue: deque[Submission] = deque()
        self._queued_size = 0
        self._urgent = False
        self._arrived = threading.Condition()
        self._give_up_at: float | None = None
        self._drafts: list[Draft] = []
        self._draft_keys: set[bytes] = set()
        self._draft_size = 0
        self._finished: list[Submission] = []
        self._warned_full_at = float("-inf")

    def submit(self, submission: Submission) -> None:
        urgent = any(message.chunk for message in submission.messages)
        with self._arrived:
            self._queue.append(submission)
            self._queued_size += submission.size
            self._urgent |= urgent or self._queued_size >= _LINGER_SIZE
            if self._urgent or len(self._queue) == 1:
                self._arrived.notify()

    def stop(self, patience: float) -> None:
        """Let `run` end once the queue is stored, past `max_size` if need be."""
        with self._arrived:
            self._give_up_at = time.monotonic() + patience
            self._urgent = True
            self._arrived.notify()
        with self._journal.changed:
            self._journal.changed.notify_all()

    def run(self) -> None:
        """Raises Interrupted if it is stopped while the disk refuses writes."""
        try:
            while group := self._next_group():
                while group:
                    self._draft_all(group.popleft())
                self._flush()
        finally:
            self._journal.close()

    def _next_group(self) -> deque[Submission]:
        with self._arrived:
            self._arrived.wait_for(lambda: self._queue or self._give_up_at)
            self._arrived.wait_for(lambda: self._urgent or self._give_up_at, _LINGER_SECONDS)
            group, self._queue, self._queued_size, self._urgent = self._queue, deque(), 0, False
        return group

    def _draft_all(self, submission: Submission) -> None:
        try:
            for message in submission.messages:
                if self._draft_size >= min(_GROUP_SIZE, self._journal.segment_size):
                    self._flush()
                self._draft(message, submission)
                if message.chunk:
                    submission.chunks.append(message.chunk)
        except ProtocolError as error:
            submission.error = error.with_traceback(None)
        submission.messages = ()
        self._finished.append(submission)

    def _draft(self, message: Message, submission: Submission) -> None:
        entries = self._expand(message) if message.compression else message.entries
        if message.signal != "logs":  # kept whole, as one entry that is no event
            entries = bin_head(len(entries)) + entries
        events, whole_seconds = _check(entries)
        if not events:
            return
        summed, key = checksum(entries), NO_KEY
        if message.chunk:
            key = resend_key(message.tag, message.chunk, summed, len(entries))
            seen = key in self._draft_keys or key in self._journal.resends
            if seen and not (whole_seconds and has_content_id(message, entries)):
                self.counts.repeats += 1
                return
            self._draft_keys.add(key)
        label = submission.label or self._label(message.tag, message.signal)
        self._drafts.append(Draft(label, entries, summed, events, submission.arrived_ns, key))
        self._draft_size += len(entries) + len(label)

    def _expand(self, message: Message) -> Buffer:
        held: list[Buffer] = []
        size, spool = 0, Spool(self._spool_directory)
        try:
            for piece in message.pieces(self._max_message_size):
                held.append(piece)
                size += len(piece)
                if size > LARGEST_IN_MEMORY:
                    spool.write(b"".join(held))
                    spool.check(size + self._draft_size)
                    held.clear()
                    evict(message.entries)
            return spool.finish() if size > LARGEST_IN_MEMORY else b"".join(held)
        finally:
            spool.close()

    def _flush(self) -> None:
        if drafts := self._drafts:
            self._wait_for_room()
            self._insist(partial(self._journal.append, drafts))
            faults.point("journal.synced")
            self.counts.syncs += 1
            self.counts.messages += len(drafts)
            self.counts.records += sum(draft.events for draft in drafts)
            self.counts.bytes += sum(len(draft.entries) for draft in drafts)
            self._drafts, self._draft_keys, self._draft_size = [], set(), 0
        if finished := self._finished:
            self._finished = []
            self._on_stored(finished)

    def _wait_for_room(self) -> None:
        journal = self._journal
        self._insist(journal.seal)
        if journal.is_full and not self._give_up_at:
            if time.monotonic() - self._warned_full_at > 60:
                self._warned_full_at = time.monotonic()
                log.warning("the journal is full; agents wait for the slowest route", bytes=journal.size)
            self.waits_for_room = True
            with journal.changed:
                while journal.is_full and not self._give_up_at:
                    since = time.monotonic()
                    journal.changed.wait(_RETRY_SECONDS)  # in steps, so that the count grows meanwhile
                    self.counts.full_seconds += time.monotonic() - since
            self.waits_for_room = False

    def _insist(self, write: Callable[[], None]) -> None:
        """A disk that refuses is waited for. Nothing is acknowledged meanwhile."""
        while True:
            try:
                write()
                break
            except OSError as error:
                self.counts.write_errors += 1
                if not self.disk_error:
                    log.error("cannot write the journal; agents wait", error=describe(error))
                self.disk_error = describe(error)
            if self._give_up_at and time.monotonic() > self._give_up_at:
                raise Interrupted(f"stopped with messages neither stored nor acknowledged: {self.disk_error}")
            time.sleep(_RETRY_SECONDS)
        if self.disk_error:
            self.disk_error = None
            log.info("the journal can be written again")


def _check(entries: Buffer) -> tuple[int, bool]:
    """As `protocol.entries.check`, but a spooled message is never all in memory."""
    if len(entries) <= LARGEST_IN_MEMORY:
        return codec.check(entries)
    view, position, events, whole_seconds = memoryview(entries), 0, 0, True
    while position < len(view):
        try:
            end, pending = kernel.scan(view, position, _ENTRIES_A_STEP)
        except ValueError:
            pending = 1  # the check says what is wrong
        end = len(view) if pending else end
        count, whole = codec.check(view[position:end])
        position, events, whole_seconds = end, events + count, whole_seconds and whole
        evict(view)
    return events, whole_seconds
