"""A batch's frames as pages. Every reading of one batch gives the same pages."""

from collections.abc import Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

import pyarrow as pa

from forwarder import records
from forwarder.pages import Page
from protocol.entries import SLICE_SIZE, BadEntry
from protocol.native import Buffer
from receiver.delivery.cursors import Batch, Cursor, Line
from receiver.delivery.partial_lines import LineJoiner
from receiver.journal.frames import Frame, Label
from receiver.journal.segments import OwnedSegments
from receiver.spool import evict

_LARGE_BATCH = 4 * SLICE_SIZE
_SMALL_FRAME = 256 << 10
_MOST_JOINED_FRAMES = 8192
_JOINED_SPAN_NS = 10**9
"""An event with no time gets the arrival time of the first frame that its own is joined to."""


class Unreadable(NamedTuple):
    label: Label
    arrived_ns: int
    entries: list[BadEntry]


class Part(NamedTuple):
    page: Page
    destination: str | None
    """The only one that it is for."""
    unreadable: list[Unreadable]


class BatchReader:
    def __init__(self, journal: OwnedSegments, cursor: Cursor, batch: Batch) -> None:
        self.lines_after: tuple[Line, ...] | None = None
        """The Docker lines that wait after this batch. None until it has been read to its end."""
        self.has_unreadable = False
        self.addressees: set[str | None] = set()
        self._journal = journal
        self._cursor = cursor
        self._batch = batch
        self._index = 0

    def pages(self, destination: str) -> Generator[Page]:
        """Finish or close one reading before the next begins."""
        pages = (
            part.page
            for part in self.parts()
            if part.page.num_rows and part.destination in (None, destination)
        )
        yield from _read_ahead(pages) if self._batch.end - self._batch.start > _LARGE_BATCH else pages

    def parts(self) -> Iterator[Part]:
        timeout = self._batch.join_timeout
        joiner = LineJoiner(self._cursor.progress.lines, self._batch.horizon)
        self._index = 0
        for frames in self._neighbours():
            for part in self._parts(frames):
                self.has_unreadable |= bool(part.unreadable)
                self.addressees.add(part.destination)
                joins = timeout is not None and part.destination is None
                yield part._replace(page=joiner.join(part.page)) if joins else part
        if joiner.waiting:
            yield Part(joiner.expire(timeout or -float("inf"), self._index), None, [])
        self.lines_after = joiner.waiting

    def _neighbours(self) -> Iterator[list[Frame]]:
        """A large frame alone, or small ones that make up a page."""
        group: list[Frame] = []
        for frame in self._cursor.frames(self._journal, self._batch.start, self._batch.end):
            if not self._journal.verify(frame):
                continue
            if group and (
                len(frame.entries) > _SMALL_FRAME
                or frame.end - group[0].position > SLICE_SIZE
                or len(group[0].entries) > _SMALL_FRAME
                or len(group) >= _MOST_JOINED_FRAMES
                or abs(frame.arrived_ns - group[0].arrived_ns) > _JOINED_SPAN_NS
                or frame.label.destination != group[0].label.destination
            ):
                yield group
                group = []
            group.append(frame)
        if group:
            yield group

    def _parts(self, frames: list[Frame]) -> Iterator[Part]:
        first = frames[0]
        if len(frames) == 1:
            yield from self._split(first.label, first.entries, first)
            return
        by_label: dict[Label, list[Buffer]] = {}
        for frame in frames:
            by_label.setdefault(frame.label, []).append(frame.entries)
        parts = [
            part for label, each in by_label.items() for part in self._split(label, b"".join(each), first)
        ]
        page = parts[0].page if len(parts) == 1 else pa.concat_batches([part.page for part in parts])
        yield Part(page, first.label.destination, [each for part in parts for each in part.unreadable])

    def _split(self, label: Label, entries: Buffer, first: Frame) -> Iterator[Part]:
        for page, bad in records.pages(entries, label.tag, first.arrived_ns, self._index):
            self._index += page.num_rows + len(bad)
            if len(entries) > SLICE_SIZE:
                evict(entries)
            yield Part(page, label.destination, [Unreadable(label, first.arrived_ns, bad)] if bad else [])


def _read_ahead(pages: Iterator[Page]) -> Iterator[Page]:
    """Another core makes each page while the route works on the one before."""
    with ThreadPoolExecutor(1, "reading") as pool:
        coming = pool.submit(next, pages, None)
        while (page := coming.result()) is not None:
            coming = pool.submit(next, pages, None)
            yield page
