"""Where a destination's batch ends: at a size, at an age, or when a time slice has waited for late events.

A batch is a stretch of the journal, so with time slices it also meets events of the slices that follow. Those
are deferred: held in the cursor's folder, for the batch of their own slice to start with.
"""

import math
import time
from collections.abc import Callable, Iterator

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from forwarder.pages import TIME, Page
from receiver.delivery.cursors import Batch, Cursor, Held
from receiver.delivery.feed import Feed, Reader
from receiver.delivery.held import read_held, size_of
from receiver.delivery.pieces import Part, Piece
from receiver.policy import Policy

_LINGER_SECONDS = 1
"""The longest that events gather before they are read, so that a trickle makes few pieces."""
# A burst fills a batch within the first, and has ended after a silence of the second.
_BURST_SECONDS, _LULL_SECONDS = 1, 0.02
_MOST_REJECTS = 100_000


class Batcher:
    """Cuts one destination's batches, for as long as none fails."""

    def __init__(
        self,
        feed: Feed,
        reader: Reader,
        cursor: Cursor,
        policy: Policy,
        states: dict[str, Page],
        is_urgent: Callable[[], bool],
    ) -> None:
        """`is_urgent` says whether to deliver all there is at once. It raises to give up the open batch."""
        self.batch = Batch("", 0)
        """The open one. It has `cuts` by the time that its last piece is yielded."""
        self.is_idle = False
        self._feed = feed
        self._reader = reader
        self._cursor = cursor
        self._policy = policy
        self._states = states
        self._is_urgent = is_urgent
        self._began_at = time.time()
        self._backlog_end = 0 if policy.time_slice else feed.journal.end
        """What was there before is delivered without waiting."""
        self._in_burst = False
        self._states_due: tuple[object, float] = None, math.inf

    def pieces(self, new_batch: Callable[[], Batch], size: int) -> Iterator[Piece]:
        """Those of the next batch, as they come. There may be none."""
        self.batch, open_batch = Batch("", 0), _OpenBatch(self._cursor.position, size)
        if self._cursor.position < self._backlog_end:
            open_batch.goal = self._backlog_end
        while (piece := self._next(open_batch)) is not None:
            if not open_batch.has_rows:
                new = new_batch()
                self.batch = replace(self.batch, id=new.id, started_at=new.started_at)
            self._states = piece.states
            self._add(open_batch, piece)
            if self._is_complete(open_batch):
                self._close(open_batch)
                yield piece
                return
            yield piece
        self._close(open_batch)

    def _next(self, batch: "_OpenBatch") -> Piece | None:
        feed, reader = self._feed, self._reader
        while True:
            if held := self._next_held(batch):
                self.batch = replace(self.batch, takes=(*self.batch.takes, held.file))
                return read_held(self._cursor.directory, held, batch.end, self._states)
            if self._is_complete(batch):
                return None
            if self._in_burst and (batch.cuts or reader.unplanned):
                batch.due = min(batch.first_due, feed.last_append + _LULL_SECONDS)
            until = feed.journal.end if batch.goal is None and time.time() >= self._read_at() else batch.goal
            if (piece := feed.take(reader, until)) is not None:
                return piece
            wake = min(batch.due, self._tick())
            if batch.is_begun:  # The journal may fill up.
                wake = min(wake, time.time() + _LINGER_SECONDS)
            self._wait(batch, wake, until is not None)

    def _wait(self, batch: "_OpenBatch", wake: float, at_once: bool) -> None:
        feed, reader = self._feed, self._reader
        with feed.changed:
            if feed.has_piece(reader, at_once) or (batch.goal is None and self._is_urgent()):
                return
            # With `at_once` it waits for another reader to come this far, which wakes it.
            seconds = _LINGER_SECONDS if at_once else min(wake, self._read_at()) - time.time()
            self.is_idle = True
            feed.changed.wait(None if seconds == math.inf else max(0, seconds))
            self.is_idle = False

    def _read_at(self) -> float:
        return self._reader.unplanned_since + min(self._policy.flush_interval, _LINGER_SECONDS)

    def _tick(self) -> float:
        """Have the time put into the journal if a filter waits for it. Gives when to look again."""
        if self._states_due[0] is not self._states:
            steps = self._reader.target.stateful_steps
            # After a restart, senders get time to come back with the rest of a line.
            dues = (
                steps[name].filter.due(state, self._began_at)
                for name, state in self._states.items()
                if name in steps
            )
            self._states_due = self._states, min(filter(None, dues), default=math.inf)
        due = self._states_due[1]
        return self._feed.tick() if time.time() >= due else due

    def _next_held(self, batch: "_OpenBatch") -> Held | None:
        waiting = [
            each for each in self._cursor.progress.checkpoint.held if each.file not in self.batch.takes
        ]
        if not waiting:
            return None
        if self._policy.time_slice and not batch.has_slice:
            if self._is_urgent() or self._feed.journal.is_full:
                batch.has_slice = True
                batch.due = batch.first_due = time.time()  # Even if the journal has room again by then.
            else:
                self._choose_slice(
                    batch, min(each.slice_end for each in waiting) <= self._last_due_slice_end()
                )
        before = self.batch.defers[0] if self.batch.defers else math.inf
        return next((each for each in waiting if each.slice_end <= before), None)

    def _choose_slice(self, batch: "_OpenBatch", is_late: bool) -> None:
        """The next slice to fall due or, if there are rows for those that are due already, these."""
        length, wait = self._policy.time_slice, self._policy.time_slice_wait
        assert length is not None
        before = self._last_due_slice_end() + (0 if is_late else length)
        # Times beyond that are a wrong clock's, and nothing is held for them.
        self.batch = replace(self.batch, defers=(before, before + wait + 2 * length, length))
        batch.has_slice = True
        batch.due = batch.first_due = time.time() + self._policy.flush_interval if is_late else before + wait

    def _last_due_slice_end(self) -> float:
        length = self._policy.time_slice or 1
        return (time.time() - self._policy.time_slice_wait) // length * length

    def _add(self, batch: "_OpenBatch", piece: Piece) -> None:
        policy, arrived = self._policy, min(piece.arrived, time.time())
        batch.cuts.append(piece.end)
        batch.end, batch.oldest, batch.newest = piece.end, min(batch.oldest, arrived), piece.newest
        batch.stored += piece.stored
        batch.rejected += piece.rejected
        batch.size += (policy.is_eager and piece.bytes) or sum(size_of(part.page) for part in piece.parts)
        if not batch.has_rows:
            batch.has_rows = bool(piece.parts)
            if not piece.parts:  # Until there is something to write, only the cursor is to be moved.
                wait = min(policy.flush_interval, _LINGER_SECONDS) if batch.rejected else _LINGER_SECONDS
                batch.due = batch.first_due = min(batch.first_due, arrived + wait)
            elif not policy.time_slice:
                batch.due = batch.first_due = arrived + policy.flush_interval
            elif not batch.has_slice:
                oldest = min(pc.min(_seconds(part.page)).as_py() for part in piece.parts)
                self._choose_slice(batch, oldest < self._last_due_slice_end())

    def _is_complete(self, batch: "_OpenBatch") -> bool:
        journal, is_urgent = self._feed.journal, self._is_urgent()
        if batch.is_full or batch.stored >= journal.max_size / 4 or batch.rejected >= _MOST_REJECTS:
            return True
        if batch.goal is None and (
            is_urgent or time.time() >= batch.due or (batch.is_begun and journal.is_full)
        ):
            batch.goal = journal.end
        if batch.goal is None or self._next_held(batch):
            return False
        return batch.end >= batch.goal or self._feed.is_caught_up(self._reader)

    def _close(self, batch: "_OpenBatch") -> None:
        self.batch = replace(self.batch, cuts=tuple(dict.fromkeys(batch.cuts)), size=batch.size)
        is_full = batch.is_full and self._policy.is_eager
        self._in_burst = is_full and batch.newest - batch.oldest < _BURST_SECONDS
        if is_full and batch.newest < batch.opened_at:
            self._backlog_end = self._feed.journal.end
        elif not batch.cuts:
            self._backlog_end = 0


class _OpenBatch:
    def __init__(self, start: int, limit: int) -> None:
        self.end = start
        self.cuts: list[int] = []
        self.size = self.stored = self.rejected = 0
        self.oldest, self.newest, self.opened_at = math.inf, 0.0, time.time()
        self.has_rows = self.has_slice = False
        self.first_due = self.due = math.inf
        """The second is sooner at the end of a burst."""
        self.goal: int | None = None
        """Once it is due: the journal's end at that time."""
        self._limit = limit

    @property
    def is_begun(self) -> bool:
        return bool(self.cuts) or self.has_slice

    @property
    def is_full(self) -> bool:
        return self.size >= self._limit


def defer(part: Part, batch: Batch) -> tuple[Part | None, list[tuple[float, Part]]]:
    """The rows that belong to the batch, and the others by the ends of their time slices."""
    if batch.defers is None:
        return part, []
    before, horizon, length = batch.defers
    seconds = _seconds(part.page)
    is_later = pc.and_(pc.greater_equal(seconds, before), pc.less(seconds, horizon))
    if not is_later.true_count:
        return part, []
    later, now = part.page.filter(is_later), part.page.filter(pc.invert(is_later))
    slices = pc.floor(pc.divide(pc.subtract(seconds.filter(is_later), before), length))
    deferred = [
        (before + (number + 1) * length, part._replace(page=later.filter(pc.equal(slices, number))))
        for number in slices.unique().to_pylist()
    ]
    return part._replace(page=now) if now.num_rows else None, deferred


def _seconds(page: Page) -> pa.Array:
    """Cut to milliseconds first, since a double would round a slice's last nanosecond into the next."""
    return pc.divide(pc.divide(page.column(TIME).view(pa.int64()), 10**6).cast(pa.float64()), 1000.0)
