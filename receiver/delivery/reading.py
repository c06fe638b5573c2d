"""Frames as pages of events. An event's `$index` is its position in the journal, however it is read."""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple

import pyarrow as pa
import pyarrow.compute as pc
from msgspec.structs import replace

from forwarder.kernel.buffers import fixed_array
from forwarder.pages import INDEX, RECORDS, Page
from forwarder.records.events import pages_of
from protocol import entries as codec
from protocol.native import Buffer, kernel
from receiver.journal.frames import Frame, Label
from receiver.journal.segments import OwnedSegments
from receiver.spool import LARGEST_IN_MEMORY, evict

_STEP_NS = 250_000_000
"""Filters with state see arrival times in these steps, and a page never spans two."""
PIECE_SIZE = 3 << 20
"""Python's work on a piece is the same at any size, and holds the GIL."""
_LARGEST_PAGE = 2 * PIECE_SIZE
"""A piece passes its size by a part of one message, which is not worth a page of its own."""
_IDENTITY_SIZE = 8


class Unreadable(NamedTuple):
    """An entry that is no event."""

    label: Label
    arrived_ns: int
    position: int
    raw: Buffer
    reason: str


class Events(NamedTuple):
    page: Page | None
    """None for a tick."""
    now: float
    replay: Label | None
    unreadable: list[Unreadable]


class RouteFrames:
    """One route's frames. A very large one comes in parts, so that it is never all in memory."""

    def __init__(self, journal: OwnedSegments, route: int) -> None:
        self._journal = journal
        self._route = route
        self._last_divided: tuple[int, list[tuple[int, int, int]]] = (-1, [])

    def between(self, start: int, end: int) -> Iterator[Frame]:
        for frame in self._journal.frames(self._route, start, end):
            if frame.size <= LARGEST_IN_MEMORY:
                yield frame
            else:
                yield from (part for part in self._parts(frame) if start <= part.position < end)

    def _parts(self, frame: Frame) -> Iterator[Frame]:
        position, parts = self._last_divided
        if position != frame.position:
            parts = list(_divide(frame.body)) if self._journal.verify(frame) else []
            self._last_divided = frame.position, parts
        position, label = frame.position, frame.label
        for start, end, events in parts:
            if identities := frame.label.identities:
                first = (position - frame.position) * _IDENTITY_SIZE
                label = label._replace(identities=identities[first : first + events * _IDENTITY_SIZE])
            yield replace(
                frame,
                position=position,
                end=position + events,
                label=label,
                body=frame.body[start:end],
                checksum=None,
                size=end - start,
                events=events,
                length=end - start,
            )
            position += events


def _divide(entries: memoryview) -> Iterator[tuple[int, int, int]]:
    """The offsets and number of events of each part. A larger entry is a part of its own."""
    start, count = 0, 4096
    while start < len(entries):
        end, pending = kernel.scan(entries, start, count)
        end = len(entries) if pending else end
        if end - start > codec.SLICE_SIZE and count > 1:
            count //= 2
            continue
        if events := codec.check(entries[start:end])[0]:
            yield start, end, events
        count *= 2 if end - start < codec.SLICE_SIZE // 2 else 1
        start = end
        evict(entries)


def read(frames: Sequence[Frame], in_steps: bool, max_record_size: int) -> Iterator[Events]:
    """The frames must be intact."""

    def kind(frame: Frame) -> tuple[int, int]:
        label = frame.label
        is_plain = (
            frame.events and frame.size <= max_record_size and not (label.destination or label.identities)
        )
        return -1 if is_plain else frame.position, frame.arrived_ns // _STEP_NS if in_steps else 0

    for _, alike in groupby(frames, kind):
        group = list(alike)
        first, label = group[0], group[0].label
        now = (first.arrived_ns // _STEP_NS + 1) * _STEP_NS / 1e9
        if not first.events:
            yield Events(None, first.arrived_ns / 1e9, None, [])
        elif first.size > max_record_size:
            reason = f"the record has {first.size:,} bytes, which is more than limits.max_record_size"
            too_large = Unreadable(label, first.arrived_ns, first.position, first.body, reason)
            yield Events(pa.RecordBatch.from_pylist([], RECORDS), now, None, [too_large])
        else:
            replay = label if label.destination or label.identities else None
            for page, unreadable in _pages(group):
                yield Events(_as_at_first(page, first), now, replay, unreadable)
        if first.checksum is None:
            evict(first.body)


def _pages(frames: Sequence[Frame]) -> Iterator[tuple[Page, list[Unreadable]]]:
    chunks = [
        codec.Chunk(frame.entries(), frame.label.tag.encode(), frame.arrived_ns, frame.position)
        for frame in frames
    ]
    for page, bad in pages_of(chunks, _LARGEST_PAGE):
        unreadable = []
        for entry in bad:
            frame = frames[bisect_right(frames, entry.position, key=attrgetter("position")) - 1]
            unreadable.append(Unreadable(frame.label, frame.arrived_ns, *entry))
        yield page, unreadable


def _as_at_first(page: Page, frame: Frame) -> Page:
    """Replayed events get back the identities that they had."""
    if not frame.label.identities:
        return page
    first = fixed_array(pa.int64(), frame.label.identities).take(
        pc.subtract(page.column(INDEX), frame.position)
    )
    return page.set_column(RECORDS.get_field_index(INDEX), RECORDS.field(INDEX), first)
