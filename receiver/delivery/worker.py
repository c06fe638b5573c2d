"""One route's thread: it cuts the journal into batches, and tries each until it is delivered."""

import random
import threading
import time
from dataclasses import dataclass

from forwarder import faults
from forwarder.errors import ForwarderError, describe
from forwarder.log import log
from receiver.delivery.batches import BatchDelivery, Context, RouteCounts
from receiver.delivery.cursors import Batch, Cursor
from receiver.delivery.places import places_of
from receiver.delivery.rejects import publish
from receiver.journal.store import Journal
from receiver.routes import Route

BATCH_SIZE = 32 << 20
"""A batch ends with the message that reaches it."""
_FIRST_RETRY_SECONDS, _LONGEST_RETRY_SECONDS = 0.2, 30
# How often a busy journal is looked at: with events gathered, and with none.
_LOOK_SECONDS, _IDLE_LOOK_SECONDS = 0.01, 0.05
_IDLE_SECONDS = 1
# A burst fills a batch within the first, and has ended after a silence of the second.
_BURST_SECONDS, _LULL_SECONDS = 1, 0.05
_UNROUTED_FLUSH_SECONDS = 1


@dataclass
class _Gathering:
    start: int
    end: int
    size: int = 0
    newest_ns: int = 0
    since: float = float("inf")
    """When its first event arrived, on the monotonic clock."""


class Worker:
    def __init__(self, journal: Journal, cursor: Cursor, route: Route | None, identity: str) -> None:
        self.route = route
        """None for what no route takes."""
        self.leaving = False
        """Its route is no longer in the config, so it delivers what it has without waiting."""
        self.cursor = cursor
        self.counts = RouteCounts()
        self.error: str | None = None
        """Why the last try failed, until one succeeds."""
        self.failing_since: float | None = None
        self.last_failure: tuple[float, str] | None = None
        """When and why, also after a success."""
        self.position = cursor.progress.position
        """The cursor's, or further where the journal holds nothing for this route."""
        self.thread = threading.Thread(target=self._run, name=f"route {cursor.name}", daemon=True)
        self._journal = journal
        self._identity = identity
        self._draining = threading.Event()
        self._try_now = threading.Event()
        self._context = Context(journal, cursor, self.counts, threading.Event())
        self._oldest_ns: int | None = None
        self._batch_size = 0
        """Of this route's own frames in its batch."""
        self._behind = True
        self._in_burst = False
        self._started_at = time.time()

    @property
    def backlog_bytes(self) -> int:
        """The stretch of the journal that this route has yet to pass."""
        return self._journal.end - self.position

    @property
    def lag_seconds(self) -> float:
        """How long its oldest undelivered event has waited."""
        return 0 if (oldest := self._oldest_ns) is None else max(0, time.time_ns() - oldest) / 1e9

    @property
    def _flush_interval(self) -> float:
        if self.leaving:
            return 0
        return self.route.options.flush_interval if self.route else _UNROUTED_FLUSH_SECONDS

    def set_route(self, route: Route) -> None:
        """A try that is under way keeps the old one. After a failure, the next try comes at once."""
        self.route, self.leaving = route, False
        self._try_now.set()

    def has_passed(self, position: int) -> bool:
        progress = self.cursor.progress
        return self.position >= position and not (progress.batch or progress.lines)

    def drain(self) -> None:
        """Deliver what is there without waiting, and end at the journal's end or at the first failure."""
        self._draining.set()
        self._try_now.set()
        with self._journal.changed:
            self._journal.changed.notify_all()

    def interrupt(self) -> None:
        self._context.stop.set()

    def _run(self) -> None:
        delay = _FIRST_RETRY_SECONDS
        while not self._context.stop.is_set():
            self._try_now.clear()
            last_try = self._draining.is_set()
            try:
                if not self._deliver_next():
                    return
            except Exception as error:
                if self._context.stop.is_set():
                    return
                self._failed(error, delay)
                if last_try:
                    return
                self._try_now.wait(delay * random.uniform(0.8, 1))
                delay = min(2 * delay, _LONGEST_RETRY_SECONDS)
                continue
            if self.error:
                log.info("a route delivers again", route=self.cursor.name)
            self.error, delay = None, _FIRST_RETRY_SECONDS

    def _failed(self, error: Exception, delay: float) -> None:
        self.counts.retries += 1
        if self.error is None:
            self.failing_since = time.time()
        self.error = describe(error)
        self.last_failure = time.time(), self.error
        log.warning("a route failed and will try again", route=self.cursor.name, error=self.error, wait=delay)
        if not isinstance(error, ForwarderError | OSError):
            log.debug("the route's failure", exc_info=error)

    def _deliver_next(self) -> bool:
        if (batch := self.cursor.progress.batch) is None:
            publish(self.cursor)
            if (batch := self._cut()) is None:
                return False
            self.cursor.update(position=batch.start, batch=batch)
            faults.point("batch.cut")
        elif self._oldest_ns is None:
            for frame in self.cursor.frames(self._journal, batch.start, batch.end):
                self._oldest_ns = self._oldest_ns or frame.arrived_ns
                self._batch_size += frame.end - frame.position
        BatchDelivery(self._context, self.route).run()
        self.counts.batches += 1
        self.counts.bytes += self._batch_size
        self._oldest_ns, self._batch_size = None, 0
        self._move(batch.end)
        return True

    def _move(self, position: int) -> None:
        self.position = position
        self._journal.retain({self.cursor.id: position})

    def _cut(self) -> Batch | None:
        """Wait for the next batch. None when draining and there is nothing left."""
        start = max(self.position, self.cursor.progress.position)
        gathering, waited = _Gathering(start, start), False
        while True:
            draining, now = self._draining.is_set(), time.time()
            if self._gather(gathering):
                self._behind = not waited
                self._in_burst = gathering.newest_ns - (self._oldest_ns or 0) < _BURST_SECONDS * 1e9
                return self._batch(gathering, now, gathering.newest_ns / 1e9)
            crowding = self._journal.is_full or gathering.end - gathering.start >= self._journal.max_size / 2
            due = gathering.since + self._flush_interval
            left = min(due - time.monotonic(), self._lines_due() - now)
            if self._in_burst and gathering.size:
                left = min(left, gathering.newest_ns / 1e9 + _LULL_SECONDS - now)
            behind, self._behind = self._behind, False
            if left <= 0 or (gathering.size and (draining or behind or crowding)):
                self._in_burst &= left > 0
                return self._batch(gathering, now, now)
            if draining:
                return None
            self._wait(gathering, left)
            waited = True

    def _gather(self, gathering: _Gathering) -> bool:
        """Take in what has been synced since the last look. True if the batch is full."""
        end, limit = self._journal.end, min(BATCH_SIZE, self._journal.max_size // 4)
        for frame in self.cursor.frames(self._journal, gathering.end, end):
            if not gathering.size:
                gathering.start, self._oldest_ns = frame.position, frame.arrived_ns
                gathering.since = time.monotonic() - self.lag_seconds
            gathering.size += frame.end - frame.position
            gathering.newest_ns = frame.arrived_ns
            if gathering.size >= limit:
                gathering.end = frame.end
                return True
        gathering.end = end
        if not gathering.size:
            gathering.start = end
            self._move(end)
        return False

    def _wait(self, gathering: _Gathering, seconds: float) -> None:
        pause = min(seconds, _LOOK_SECONDS if gathering.size else _IDLE_LOOK_SECONDS, self._flush_interval)
        self._draining.wait(pause)
        with self._journal.changed:
            self._journal.changed.wait_for(
                lambda: self._journal.end > gathering.end or self._draining.is_set(),
                min(seconds - pause, _IDLE_SECONDS),
            )

    def _join_timeout(self) -> float | None:
        joins = self.route and self.route.options.join_partial_lines
        return self.route.options.partial_line_timeout if self.route and joins else None

    def _lines_due(self) -> float:
        """When a waiting Docker line is given up on. After a restart, senders get time to come back."""
        if not (lines := self.cursor.progress.lines):
            return float("inf")
        timeout = self._join_timeout()
        return 0 if timeout is None else max(self._started_at, min(line.seen_at for line in lines)) + timeout

    def _batch(self, gathering: _Gathering, now: float, horizon: float) -> Batch:
        self._batch_size = gathering.size
        # The time keeps ids apart even if data_dir is put back from a copy.
        id = f"{self._identity}/{self.cursor.name}/{time.time_ns()}"
        return Batch(
            id, gathering.start, gathering.end, now, horizon, self._join_timeout(), places_of(self.route)
        )
