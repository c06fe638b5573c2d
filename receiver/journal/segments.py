"""Reading the journal's files."""

import mmap
import os
import shutil
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from forwarder.durable import make_directories
from forwarder.log import log
from receiver.journal.frames import SEGMENT_HEADER, Frame, has_header, scan


@dataclass
class Segment:
    path: Path
    base: int
    size: int
    """Of what is synced."""

    @property
    def end(self) -> int:
        return self.base + self.size


class Segments:
    """The files as they were when listed. It changes nothing, so it may run beside a daemon."""

    def __init__(self, data_dir: Path) -> None:
        self.directory = data_dir / "journal"
        self.changed = threading.Condition()
        """Guards the list, and is notified when it changes."""
        self._segments: list[Segment] = []
        for path in sorted(self.directory.glob("[0-9]" * 20 + ".journal")):
            try:
                has_header(path)
                self._segments.append(Segment(path, int(path.stem), path.stat().st_size))
            except FileNotFoundError:
                continue
        self.end = max((segment.end for segment in self._segments), default=0)

    def frames(self, start: int, end: int) -> Iterator[Frame]:
        with self.changed:
            wanted = [(s, min(s.end, end) - s.base) for s in self._segments if s.end > start and s.base < end]
        for segment, length in wanted:
            try:
                with segment.path.open("rb") as file:
                    length = min(length, os.fstat(file.fileno()).st_size)
                    if length <= len(SEGMENT_HEADER):
                        continue
                    data = mmap.mmap(file.fileno(), length, access=mmap.ACCESS_READ)
            except FileNotFoundError:
                self._missing(segment)
                continue
            yield from scan(data, segment.base, start, partial(self._damaged, segment))

    def _missing(self, segment: Segment) -> None:
        """The daemon has deleted it since."""

    def _damaged(self, segment: Segment, position: int) -> None:
        """It may be the frame that the daemon is writing."""


class OwnedSegments(Segments):
    """For the process that holds the lock, to which any flaw is damage."""

    def __init__(self, data_dir: Path) -> None:
        super().__init__(data_dir)
        self.damaged_files: set[str] = set()
        self._kept = data_dir / "damaged"
        for segment, following in zip(self._segments, [*self._segments[1:], None], strict=False):
            if not has_header(segment.path):
                self._damaged(segment, segment.base)
            elif following and segment.end < following.base:
                self._damaged(segment, segment.end)

    def verify(self, frame: Frame) -> bool:
        if frame.is_intact():
            return True
        with self.changed:
            segment = next(s for s in self._segments if s.base <= frame.position < s.end)
        self._damaged(segment, frame.position)
        return False

    def _missing(self, segment: Segment) -> None:
        if segment.path.name not in self.damaged_files:
            self.damaged_files.add(segment.path.name)
            log.error("a journal file was deleted before it was delivered", file=str(segment.path))

    def _damaged(self, segment: Segment, position: int) -> None:
        with self.changed:
            if segment.path.name in self.damaged_files:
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
            offset=position - segment.base,
            kept=str(kept),
        )
