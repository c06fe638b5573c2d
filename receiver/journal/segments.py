"""Reading the journal's files."""

import mmap
import os
import shutil
import threading
import time
from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from forwarder.durable import make_directories
from forwarder.log import log
from receiver.journal.frames import Frame, Header, first_offset, read_header, scan
from receiver.journal.index import Block, Index, Tally

UNKNOWN_END = 1 << 63


@dataclass(eq=False)
class Segment:
    path: Path
    base: int
    """No position in it is lower."""
    end: int
    """All positions in it are lower."""
    size: int
    """Of what is synced."""
    header: Header
    index: Index | None = None
    indexing: threading.Lock = field(default_factory=threading.Lock)


@dataclass(slots=True)
class Backlog(Tally):
    oldest_ns: int | None = None

    @property
    def lag_seconds(self) -> float:
        return 0 if self.oldest_ns is None else max(0, time.time_ns() - self.oldest_ns) / 1e9


class Segments:
    """The files as they were when listed. It changes nothing, so it may run beside a daemon."""

    def __init__(self, data_dir: Path) -> None:
        self.directory = data_dir / "journal"
        self._segments: list[Segment] = []
        self._merged: list[Path] = []
        """Files whose frames are all in the one before, as a crash during compaction leaves them."""
        for path in sorted(self.directory.glob("[0-9]" * 20 + ".journal")):
            try:
                with path.open("rb") as file:
                    self._list(path, read_header(file), os.fstat(file.fileno()).st_size)
            except FileNotFoundError:
                continue

    def _list(self, path: Path, header: Header, size: int) -> None:
        base = int(path.stem)
        if before := self._segments[-1] if self._segments else None:
            if base < (before.header.end or 0):
                self._merged.append(path)
                return
            before.end = min(before.end, base)
        end = base + size if header.version == 1 else header.end or UNKNOWN_END
        self._segments.append(Segment(path, base, end, size, header))

    def frames(self, route: int, start: int, end: int = UNKNOWN_END) -> Iterator[Frame]:
        """Those of that route that have events between two positions."""
        for segment in self._segments:
            if segment.end > start and segment.base < end:
                for frame in self._all_frames(segment):
                    if start < frame.end and frame.position < end and route in frame.label.routes:
                        yield frame

    def backlog(self, route: int, start: int) -> Backlog:
        backlog = Backlog()
        for frame in self.frames(route, start):
            if frame.events:
                backlog.add(frame.events, frame.size, frame.length)
                backlog.oldest_ns = backlog.oldest_ns or frame.arrived_ns
        return backlog

    def _all_frames(self, segment: Segment) -> Iterator[Frame]:
        if (data := self._map(segment)) is not None:
            offset = first_offset(segment.header.version)
            yield from scan(data, segment.base, offset, len(data), partial(self._damaged, segment))

    def _map(self, segment: Segment) -> mmap.mmap | None:
        try:
            with segment.path.open("rb", buffering=0) as file:
                length = min(segment.size, os.fstat(file.fileno()).st_size)
                return mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ) if length else None
        except FileNotFoundError:
            self._missing(segment)
            return None

    def _missing(self, segment: Segment) -> None:
        """The daemon has deleted it since."""

    def _damaged(self, segment: Segment, offset: int) -> None:
        """It may be the frame that the daemon is writing."""


class OwnedSegments(Segments):
    """For the process that holds the lock, to which any flaw is damage. It reads by each file's index."""

    def __init__(self, data_dir: Path) -> None:
        super().__init__(data_dir)
        self.changed = threading.Condition()
        """Guards the list and the last index, and is notified when the journal shrinks."""
        self.damaged_files: set[str] = set()
        self._kept = data_dir / "damaged"
        for segment in self._segments:
            if segment.header.version is None:
                self._damaged(segment, 0)
            elif segment.header.size not in (None, segment.size):
                self._damaged(segment, segment.size)

    def frames(self, route: int, start: int, end: int = UNKNOWN_END) -> Iterator[Frame]:
        while (segment := self._segment_from(start)) is not None and segment.base < end:
            index = self._index(segment)
            with self.changed:  # Compaction puts another file in its place under this lock.
                if segment is not self._segment_from(start):
                    continue
                blocks = [block for block in _between(index, start, end) if block.has(route)]
                data, following = self._map(segment) if blocks else None, segment.end
            if data is not None:
                damaged = partial(self._damaged, segment)
                for block in blocks:
                    for frame in scan(data, segment.base, block.offset, block.stop, damaged):
                        is_within = start < frame.end and frame.position < min(end, following)
                        if is_within and route in frame.label.routes:
                            yield frame
            start = following

    def backlog(self, route: int, start: int) -> Backlog:
        backlog, whole = Backlog(), start
        if first := next((frame for frame in self.frames(route, start) if frame.events), None):
            backlog.oldest_ns = first.arrived_ns
            whole = first.position
        while first and (segment := self._segment_from(whole)) is not None:
            index = self._index(segment)
            with self.changed:
                blocks, following = _between(index, whole, UNKNOWN_END), segment.end
                begun = blocks.pop(0).end if blocks and blocks[0].position < whole else whole
                for block in blocks:
                    for routes, tally in block.tallies.items():
                        if route in routes:
                            backlog += tally
            for frame in self.frames(route, whole, begun) if begun > whole else ():
                backlog.add(frame.events, frame.size, frame.length)
            whole = following
        return backlog

    def verify(self, frame: Frame) -> bool:
        if frame.is_intact():
            return True
        if segment := self._segment_from(frame.position):
            self._damaged(segment, frame.offset)
        return False

    def _segment_from(self, position: int) -> Segment | None:
        with self.changed:
            place = bisect_right(self._segments, position, key=lambda segment: segment.end)
            return self._segments[place] if place < len(self._segments) else None

    def _index(self, segment: Segment) -> Index:
        """That of a file from before the start is made when it is first needed."""
        with segment.indexing:
            if segment.index is None:
                index = Index()
                for frame in self._all_frames(segment):
                    index.add(frame)
                segment.index = index
            return segment.index

    def _missing(self, segment: Segment) -> None:
        if segment.path.name not in self.damaged_files:
            self.damaged_files.add(segment.path.name)
            log.error("a journal file was deleted before it was delivered", file=str(segment.path))

    def _damaged(self, segment: Segment, offset: int) -> None:
        with self.changed:
            if segment.path.name in self.damaged_files or segment not in self._segments:
                return
            kept = self._kept / segment.path.name
            make_directories(self._kept)
            try:
                os.link(segment.path, kept)
            except OSError:
                if not kept.exists():
                    shutil.copyfile(segment.path, kept)
            self.damaged_files.add(segment.path.name)
        log.warning(
            "a journal file is damaged; its intact messages are still delivered",
            file=str(segment.path),
            offset=offset,
            kept=str(kept),
        )


def _between(index: Index, start: int, end: int) -> list[Block]:
    blocks = index.blocks[bisect_right(index.blocks, start, key=lambda block: block.end) :]
    return [block for block in blocks if block.position < end]
