"""The thread that drops resends, and syncs the other messages to the journal in groups.

A message is prepared by the thread that submits it, while its bytes are in the cache. Large and compressed
ones go to other threads, one at a time for each sender, so that they keep their order and hold up nobody
else.
"""

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, Protocol

import msgspec

from forwarder import faults
from forwarder.errors import Interrupted, describe
from forwarder.log import log
from protocol.errors import LimitError, ProtocolError
from protocol.messages import Message
from receiver.journal.allowance import Allowance
from receiver.journal.frames import NO_KEY, Draft, Label, checksum, decode_label
from receiver.journal.preparing import Prepared, prepare
from receiver.journal.store import Journal
from receiver.journal.traffic import sample
from receiver.spool import LARGEST_IN_MEMORY

_GROUP_SIZE = 8 << 20
# Messages that want no ack wait this long, or for this many bytes, to share a sync.
_LINGER_SECONDS, _LINGER_SIZE = 0.02, 2 << 20
_RETRY_SECONDS = 0.5
_MESSAGE_OVERHEAD = 1024
_WORTH_A_THREAD = 2 << 20
_PREPARING_THREADS = 4
_BACKLOG_SEGMENTS = 3


class Unavailable(LimitError):
    """A message is refused for no fault of its own."""


@dataclass(slots=True)
class Submission:
    """Messages from one sender, in order."""

    messages: Sequence[Message]
    on_stored: Callable[[Sequence[bytes], ProtocolError | None], None]
    """Takes the ids to acknowledge, and why the remaining messages were refused."""
    label: bytes | None = None
    """In place of the routes that match the tag."""
    sender: object = None
    route: str | None = None
    """The name of the one route that takes them."""
    decode: Callable[[Message], Iterable[Message]] | None = None
    """For messages that are not yet entries. It runs in a preparing thread, and may raise ProtocolError."""
    fields: Mapping[str, object] | None = None
    """To be set in each record."""
    meter: Callable[[str, float], None] | None = None
    """Is told about how many records came under a tag."""
    is_awaited: bool = False
    """Its sender waits for the sync, also with no id to acknowledge."""
    arrived_ns: int = field(default_factory=time.time_ns)
    size: int = 0
    memory: int = 0
    """Its size, but for what is spooled."""
    is_slow: bool = False
    """To prepare."""
    chunks: list[bytes] = field(default_factory=list)
    error: ProtocolError | None = None

    def __post_init__(self) -> None:
        for message in self.messages:
            self.is_awaited |= bool(message.chunk)
            size = len(message.entries) + len(message.chunk or b"") + _MESSAGE_OVERHEAD
            self.size += size
            self.memory += min(size, LARGEST_IN_MEMORY)
            self.is_slow |= message.compression is not None
        self.is_slow |= bool(self.decode or self.fields) or self.size > _WORTH_A_THREAD


class Routes(Protocol):
    """All are called in the writer's thread."""

    def label(self, tag: str, signal: str, route: str | None) -> bytes: ...

    def appended(self, sizes: Mapping[int, int]) -> None:
        """The journal has synced this many more bytes for each of these route ids."""

    def pace(self, ids: Iterable[int]) -> None:
        """It may wait a moment for these routes to catch up."""


class _Work(msgspec.Struct, gc=False):
    submission: Submission
    messages: Sequence[Prepared]
    is_last: bool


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
        routes: Routes,
        max_message_size: int,
        spool_directory: Path,
        on_stored: Callable[[list[Submission]], Any],
    ) -> None:
        """`on_stored` is called in the writer's thread."""
        self.counts = JournalCounts()
        self.disk_error: str | None = None
        self.waits_for_room = False
        self._journal = journal
        self._routes = routes
        self._max_message_size = max_message_size
        self._spool_directory = spool_directory
        self._allowance = Allowance()
        self._on_stored = on_stored
        self._queue: deque[_Work] = deque()
        self._queued_size = 0
        self._ticks: set[int] = set()
        self._preparing: dict[object, deque[Submission]] = {}
        """By sender."""
        self._threads = ThreadPoolExecutor(_PREPARING_THREADS, "preparing")
        self._urgent = self._ended = False
        self._lock = threading.Lock()
        self._arrived, self._taken = threading.Condition(self._lock), threading.Condition(self._lock)
        self._give_up_at: float | None = None
        self._drafts: list[Draft] = []
        self._draft_keys: set[bytes] = set()
        self._draft_size = 0
        self._finished: list[Submission] = []
        self._warned_full_at = float("-inf")

    def submit(self, submission: Submission) -> None:
        """From one thread, which calls `hurry` once it has no more at hand."""
        sender = submission.sender
        with self._lock:
            if (waiting := self._preparing.get(sender)) is not None:
                waiting.append(submission)
                return
            if submission.is_slow and not self._ended:
                self._preparing[sender] = deque([submission])
                self._threads.submit(self._prepare_next, sender)
                return
        self._prepare_all(submission, waits=False)

    def hurry(self) -> None:
        """Senders wait for what has been submitted."""
        with self._lock:
            if self._queue:
                self._urgent = True
                self._arrived.notify()

    def tick(self, route: int) -> None:
        """Put the time into the journal, for a route whose filters wait for it to pass. From any thread."""
        with self._lock:
            self._ticks.add(route)
            self._arrived.notify()

    def stop(self, patience: float) -> None:
        """Let `run` end once the queue is stored, past `max_size` if need be."""
        with self._lock:
            self._give_up_at = time.monotonic() + patience
            self._arrived.notify()
        with self._journal.changed:
            self._journal.changed.notify_all()

    def run(self) -> None:
        """Raises Interrupted if it is stopped while the disk refuses writes."""
        try:
            while (group := self._next_group()) is not None:
                while group:
                    self._draft_all(group.popleft())
                self._flush()
        finally:
            with self._lock:
                self._ended = True
                self._taken.notify_all()
            self._threads.shutdown(wait=False, cancel_futures=True)
            self._journal.close()

    def _enqueue(self, work: _Work, size: int, is_awaited: bool) -> None:
        is_hurried = work.submission.is_awaited  # If not now, then at the end of the loop's turn.
        with self._lock:
            self._queue.append(work)
            self._queued_size += size
            self._urgent |= is_awaited or self._queued_size >= _LINGER_SIZE
            if self._urgent or (len(self._queue) == 1 and not is_hurried):
                self._arrived.notify()

    def _prepare_next(self, sender: object) -> None:
        """One submission, after which other senders have their turn."""
        self._prepare_all(self._preparing[sender][0], waits=True)
        with self._lock:
            self._preparing[sender].popleft()
            if self._preparing[sender] and not self._ended:
                self._threads.submit(self._prepare_next, sender)
            else:
                del self._preparing[sender]
                if self._give_up_at:
                    self._arrived.notify()

    def _prepare_all(self, submission: Submission, waits: bool) -> None:
        """With `waits` it keeps to the writer's pace: what is expanded may be a thousand times what was
        sent."""
        prepared: list[Prepared] = []
        messages, decode, size = submission.messages, submission.decode, 0
        try:
            for message in chain.from_iterable(map(decode, messages)) if decode else messages:
                if waits:
                    if size >= _LINGER_SIZE:
                        self._enqueue(_Work(submission, prepared, False), size, submission.is_awaited)
                        prepared, size = [], 0
                    with self._lock:
                        self._taken.wait_for(lambda: self._queued_size < _GROUP_SIZE or self._ended)
                ready = prepare(
                    message, self._max_message_size, self._spool_directory, submission.fields, self._allowance
                )
                prepared.append(ready)
                size += len(ready.entries) + _MESSAGE_OVERHEAD
        except ProtocolError as error:
            submission.error = error.with_traceback(None)
        except Exception as error:
            submission.error = Unavailable(f"the message cannot be taken now: {describe(error)}")
        submission.messages, submission.decode = (), None
        self._enqueue(_Work(submission, prepared, True), size, waits and submission.is_awaited)

    def _next_group(self) -> deque[_Work] | None:
        with self._lock:
            self._arrived.wait_for(
                lambda: self._queue or self._ticks or (self._give_up_at and not self._preparing)
            )
            self._arrived.wait_for(lambda: self._urgent or self._give_up_at, _LINGER_SECONDS)
            group, self._queue, self._queued_size, self._urgent = self._queue, deque(), 0, False
            ticks, self._ticks = tuple(sorted(self._ticks)), set()
            self._taken.notify_all()
        if ticks and not self._journal.is_full:
            label = Label("", ticks).encode()
            self._drafts.append(Draft(label, b"", checksum(b""), 0, 0, time.time_ns(), NO_KEY))
        return group if group or ticks else None

    def _draft_all(self, work: _Work) -> None:
        submission = work.submission
        for prepared in work.messages:
            if self._draft_size >= min(_GROUP_SIZE, self._journal.segment_size):
                self._flush()
            if prepared.events:
                self._draft(prepared, submission)
            if chunk := prepared.chunk:
                submission.chunks.append(chunk)
        if meter := submission.meter:
            some, weight = sample(work.messages)
            for prepared in some:
                meter(prepared.tag, prepared.events * weight)
        if work.is_last:
            self._finished.append(submission)

    def _draft(self, prepared: Prepared, submission: Submission) -> None:
        if (key := prepared.key) != NO_KEY:
            if (key in self._draft_keys or key in self._journal.resends) and not prepared.may_recur():
                self.counts.repeats += 1
                return
            self._draft_keys.add(key)
        label = submission.label or self._routes.label(prepared.tag, prepared.signal, submission.route)
        self._drafts.append(
            Draft(
                label,
                prepared.body,
                prepared.checksum,
                len(prepared.entries),
                prepared.events,
                submission.arrived_ns,
                key,
                prepared.entries,
            )
        )
        self._draft_size += len(prepared.body) + len(label)

    def _flush(self) -> None:
        sizes: defaultdict[int, int] = defaultdict(int)
        if drafts := self._drafts:
            self._wait_for_room()
            began = time.monotonic()
            self._insist(partial(self._journal.append, drafts))
            self._allowance.written(self._draft_size, time.monotonic() - began)
            is_large = self._journal.size > _BACKLOG_SEGMENTS * self._journal.segment_size
            self._allowance.has_backlog = is_large or self._journal.tail.is_overrun
            faults.point("journal.synced")
            self.counts.syncs += 1
            for draft in drafts:
                self.counts.messages += bool(draft.events)
                self.counts.records += draft.events
                self.counts.bytes += draft.size
                for route in decode_label(draft.label).routes:
                    sizes[route] += draft.size + 1
            self._drafts, self._draft_keys, self._draft_size = [], set(), 0
            self._routes.appended(sizes)
        elif self._journal.is_full:
            self._insist(self._journal.seal)
        if finished := self._finished:
            self._finished = []
            self._on_stored(finished)
        self._routes.pace(sizes)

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
