"""A route's events on their way from the journal to its destinations' threads.

Each destination has a reader: a queue of pieces, and a frontier, which is where the last of them ends. A
reader that is short of work plans the next piece, for itself and for every reader with the same frontier and
room in its queue. So no thread leads, and nobody waits long for a destination that is slow or down: that one
is left behind and plans for itself. It ends a piece at the next frontier ahead, and so rejoins the others.

Planning only looks at frames' heads. The pieces are read and filtered in a pool, several at a time.
"""

import math
import os
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from forwarder.metrics import Counters, Metric, series
from forwarder.pages import Page
from receiver.delivery import reading
from receiver.delivery.pieces import Piece, Target, fill
from receiver.journal import tail
from receiver.journal.frames import Frame
from receiver.journal.store import Journal

_THREADS = min(os.cpu_count() or 1, 16)
_LONGEST_QUEUE = _THREADS + 6
_FAR_BEHIND = 8
"""In pieces. A commit's pause leaves fewer."""
_MOST_FRAMES = 8192
_MOST_FILES = 4
"""In a piece. Each takes a descriptor until the piece is read."""
_PATIENCE_SECONDS, _PATIENCE_SHARE = 0.5, 0.2
"""How long a reader with a full queue may hold up the others: at a stretch, and as a share of the time."""
_TICK_SECONDS = 0.25
_PACED_FROM, _PACED_UNTIL = tail.SIZE // 2, 2 * tail.SIZE
"""How far behind a reader is, in bytes, while the intake waits for its filters."""

States = Mapping[str, Page]
Planned = Future[dict[Target, Piece]]


class Reader:
    """For one thread. The feed's lock guards it."""

    def __init__(self, target: Target, position: int, states: States) -> None:
        self.target = target
        self.frontier = position
        self.queue: deque[tuple[Planned, Target]] = deque()
        self.last: tuple[Planned, Target] = _resolved(target, Piece(position, states=dict(states))), target
        """It has the states at the frontier."""
        self.unplanned: float = math.inf
        """Bytes appended since the frontier was the journal's end."""
        self.unplanned_since = math.inf
        self.keeps_up = False
        """It has caught up since it was last waited for in vain."""
        self.patience = _PATIENCE_SECONDS
        self.patience_at = time.monotonic()


class Feed:
    def __init__(
        self, journal: Journal, route: int, max_record_size: int, tick: Callable[[int], None]
    ) -> None:
        self.journal = journal
        self.route = route
        self.frames = reading.RouteFrames(journal, route)
        self.changed = threading.Condition()
        self.piece_size = reading.PIECE_SIZE
        self.last_append = 0.0
        self.pieces_read = 0
        self.counters = Counters()
        """What filters have counted. An event counts once, however often it is read."""
        self._max_record_size = max_record_size
        self._tick = tick
        self._ticked_at = 0.0
        self._readers: list[Reader] = []
        self._planned_until: dict[str | None, int] = {}
        self._planning = threading.Lock()
        self._threads = ThreadPoolExecutor(max(1, _THREADS - 1), "reading")
        self._last_thread = ThreadPoolExecutor(1, "catching up")
        self._on_last_thread: Planned | None = None

    def appended(self, size: int) -> None:
        with self.changed:
            self.last_append, wakes = time.time(), False
            for reader in self._readers:
                wakes |= not reader.unplanned or reader.unplanned < self.piece_size <= reader.unplanned + size
                reader.unplanned += size
                reader.unplanned_since = min(reader.unplanned_since, self.last_append)
            if wakes:
                self.changed.notify_all()

    def pace(self, deadline: float) -> None:
        """In a flood, give filters that nearly keep up a moment, so that they need not read their frames back
        from the files. Slow filters are waited for only once, and a destination never."""
        with self.changed:
            for reader in [each for each in self._readers if each.keeps_up and _filters_lag(each)]:
                if reader.unplanned > _PACED_UNTIL:
                    reader.keeps_up = False
                else:
                    reader.keeps_up = self._await_filters(reader, deadline)

    def _await_filters(self, reader: Reader, deadline: float) -> bool:
        reader.last[0].add_done_callback(self._notify)
        return self.changed.wait_for(lambda: not _filters_lag(reader), deadline - time.monotonic())

    def _notify(self, _: Planned) -> None:
        with self.changed:
            self.changed.notify_all()

    def join(self, target: Target, position: int, states: States) -> Reader:
        with self._planning, self.changed:
            self._readers.append(reader := Reader(target, position, states))
            return reader

    def leave(self, reader: Reader) -> None:
        with self.changed:
            self._readers.remove(reader)
            self.changed.notify_all()

    def close(self) -> None:
        self._threads.shutdown(wait=False)
        self._last_thread.shutdown(wait=False)

    def tick(self) -> float:
        """Ask for the time to be put into the journal. Gives when to ask again, if it has not come."""
        if time.time() >= self._ticked_at + _TICK_SECONDS:
            self._ticked_at = time.time()
            self._tick(self.route)
        return self._ticked_at + _TICK_SECONDS

    def has_piece(self, reader: Reader, at_once: bool) -> bool:
        """Whether `take` would give one. Call it holding `changed`."""
        return bool(reader.queue) or self._may_plan(reader, at_once)

    def is_caught_up(self, reader: Reader) -> bool:
        with self._planning, self.changed:
            return not (reader.queue or reader.unplanned)

    def take(self, reader: Reader, until: int | None) -> Piece | None:
        """The next piece. With `until`, a short one will do, and one that it plans ends there at the
        latest."""
        if not reader.queue and until is not None:
            self._plan(reader, until)
        while len(reader.queue) <= _THREADS and self._may_plan(reader, False):
            self._plan(reader, None)
        with self.changed:
            if not reader.queue:
                return None
            planned, target = reader.queue.popleft()
            if len(reader.queue) == _LONGEST_QUEUE - 1:
                self.changed.notify_all()
        pieces = planned.result()
        piece = pieces[target]
        pieces[target] = Piece(piece.end, states=piece.states)  # The others' queues must not keep its rows.
        return _checked(piece)

    def read_alone(
        self, target: Target, position: int, states: States, cuts: Sequence[int]
    ) -> Iterator[Piece]:
        """The pieces up to these ends, for a batch that is fixed."""
        for cut in cuts:
            while True:
                with self._planning:
                    count = self._counting(target, position)
                    frames, position = self._next_frames(position, cut)
                    self._planned_until[target.name] = max(position, self._planned_until.get(target.name, 0))
                piece = self._read(frames, position, {target: partial(dict, states)}, count)[target]
                yield _checked(piece)
                states = piece.states
                if position >= cut:
                    break

    def _may_plan(self, reader: Reader, at_once: bool) -> bool:
        if reader.target.name is None and any(
            each.target.name is not None and each.frontier <= reader.frontier for each in self._readers
        ):
            return False  # It has next to nothing to do, and would run ahead and read everything itself.
        return at_once or reader.unplanned >= self.piece_size

    def _plan(self, reader: Reader, until: int | None) -> None:
        self._await_room(reader)
        with self._planning:
            with self.changed:
                if reader.queue if until is not None else len(reader.queue) > _THREADS:
                    return  # Another has planned for it meanwhile.
                if not self._may_plan(reader, until is not None):
                    return
                start, unplanned, end = reader.frontier, reader.unplanned, self.journal.end
                ahead = [each.frontier for each in self._readers if each.frontier > start]
                members = self._in_step(reader)
                for each in members:  # What is appended from here on is counted afresh.
                    each.unplanned, each.unplanned_since = 0, math.inf
            try:
                frames, cut = self._next_frames(start, min(end, until or end, *ahead))
            except BaseException:
                for each in members:
                    each.unplanned = math.inf
                raise
            states = {each.target: partial(_states_after, *each.last) for each in members}
            size = sum(frame.size + 1 for frame in frames)
            read = partial(self._read, frames, cut, states, self._counting(reader.target, start))
            planned = self._submit(read, is_behind=unplanned > _FAR_BEHIND * self.piece_size)
            with self.changed:
                for each in members:
                    if cut < end:
                        each.unplanned += max(1, unplanned - size)
                        each.unplanned_since = min(each.unplanned_since, time.time())
                    each.keeps_up |= each.unplanned < self.piece_size
                    if cut > start:
                        each.frontier, each.last = cut, (planned, each.target)
                        each.queue.append(each.last)
                        name = each.target.name
                        self._planned_until[name] = max(cut, self._planned_until.get(name, 0))
                self.journal.tail.passed(self.route, min(each.frontier for each in (reader, *self._readers)))
                self.changed.notify_all()

    def _submit(self, read: Callable[[], dict[Target, Piece]], is_behind: bool) -> Planned:
        """While the route keeps up, one core is left to the journal and the destinations."""
        if is_behind and (self._on_last_thread is None or self._on_last_thread.done()):
            self._on_last_thread = self._last_thread.submit(read)
            return self._on_last_thread
        return self._threads.submit(read)

    def _await_room(self, reader: Reader) -> None:
        with self.changed:
            for other in list(self._readers):
                if other is reader or other.frontier != reader.frontier or not _is_full(other):
                    continue
                began = time.monotonic()
                earned = (began - other.patience_at) * _PATIENCE_SHARE
                patience = min(_PATIENCE_SECONDS, other.patience + earned)
                self.changed.wait_for(partial(self._makes_room, other), patience)
                other.patience, other.patience_at = patience - (time.monotonic() - began), began

    def _makes_room(self, reader: Reader) -> bool:
        return not _is_full(reader) or reader not in self._readers

    def _in_step(self, reader: Reader) -> list[Reader]:
        members = [reader]
        for other in self._readers:
            if (
                other.frontier == reader.frontier
                and other.target.route is reader.target.route
                and not _is_full(other)
                and all(other.target != each.target and _agree(other, each) for each in members)
            ):
                members.append(other)
        return members

    def _next_frames(self, start: int, end: int) -> tuple[list[Frame], int]:
        frames: list[Frame] = []
        size, files = 0, set()
        for frame in self.frames.between(start, end):
            frames.append(frame)
            size += frame.size
            if frame.checksum is not None:
                files.add(id(frame.body.obj))
            if size >= self.piece_size or len(frames) >= _MOST_FRAMES or len(files) >= _MOST_FILES:
                return frames, frame.end
        return frames, max(start, end)

    def _read(
        self,
        frames: list[Frame],
        end: int,
        states: Mapping[Target, Callable[[], dict[str, Page]]],
        count: Callable[..., None],
    ) -> dict[Target, Piece]:
        blank = Piece(
            end, bytes=sum(frame.size for frame in frames), stored=sum(frame.length for frame in frames)
        )
        if frames:
            blank.arrived, blank.newest = frames[0].arrived_ns / 1e9, frames[-1].arrived_ns / 1e9
            self.pieces_read += 1
        route = next(iter(states)).route
        in_steps = route is not None and any(route.stateful_steps.values())
        intact = [frame for frame in frames if self.journal.verify(frame)]
        events = list(reading.read(intact, in_steps, self._max_record_size))
        pieces = {
            target: replace(blank, parts=[], rejections=[], unreadable=[], states=before())
            for target, before in states.items()
        }
        fill(pieces, events, count)
        return pieces

    def _counting(self, target: Target, start: int) -> Callable[..., None]:
        """A step counts for the first of the destinations after it that comes to a piece."""
        route, before = target.route, {name for name, end in self._planned_until.items() if end > start}

        def count(metric: str | Metric, amount: float | Sequence[float], /, **labels: str) -> None:
            if route and before.isdisjoint(route.destinations_after[labels["step"]]):
                self.counters.add([series(metric, amount, labels)], order=start)

        return count


def _resolved(target: Target, piece: Piece) -> Planned:
    planned: Planned = Future()
    planned.set_result({target: piece})
    return planned


def _checked(piece: Piece) -> Piece:
    if piece.error:
        raise piece.error
    return piece


def _filters_lag(reader: Reader) -> bool:
    return reader.unplanned > _PACED_FROM and not reader.last[0].done()


def _is_full(reader: Reader) -> bool:
    return len(reader.queue) >= _LONGEST_QUEUE


def _states_after(planned: Planned, target: Target) -> dict[str, Page]:
    """It waits for the piece before only if a filter needs that."""
    if target.stateful_steps or (planned.done() and not planned.exception()):
        return planned.result()[target].states
    return {}


def _agree(one: Reader, other: Reader) -> bool:
    """Whether the filters that they share have the same states, and neither has one of a former filter."""
    if one.last[0] is other.last[0]:
        return True
    shared = one.target.stateful_steps.keys() & other.target.stateful_steps.keys()
    done = [each for each in (one, other) if each.last[0].done() and not each.last[0].exception()]
    states = [each.last[0].result()[each.last[1]].states for each in done]
    if any(own.keys() - each.target.stateful_steps.keys() for each, own in zip(done, states, strict=True)):
        return False
    if len(done) < 2:
        return not shared
    these, those = states
    return all(these.get(name) == those.get(name) for name in shared)
