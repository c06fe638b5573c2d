"""Appending to the journal, and deleting what every route has delivered."""

import errno
import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from forwarder.durable import make_directories, sync_directory
from protocol.native import Buffer
from receiver.config import JournalOptions
from receiver.journal.frames import NO_KEY, SEGMENT_HEADER, Draft
from receiver.journal.resends import ResendWindow
from receiver.journal.segments import OwnedSegments, Segment
from receiver.spool import has_room, in_steps

_LARGEST_SEGMENT = 64 << 20
_JOINED_WRITE = 64 << 10
_sync_data = getattr(os, "fdatasync", os.fsync)


class Journal(OwnedSegments):
    """One thread appends and seals; any may read and release.

    A file from before a restart is never appended to, so a torn tail stays at the end of its file.
    """

    def __init__(self, data_dir: Path, options: JournalOptions, floor: int = 0) -> None:
        """`floor` is the furthest position that a cursor knows, which lost files must not bring back."""
        super().__init__(data_dir)
        make_directories(self.directory)
        self.max_size = options.max_size
        self.segment_size = min(_LARGEST_SEGMENT, options.max_size // 8)
        self.resends = ResendWindow(self.directory / "resends", options.resend_window)
        self.size = sum(segment.size for segment in self._segments)
        self._needed_from: dict[int, int] = {}
        self._file: int | None = None
        self._unsealed = self._segments[-1] if self._segments else None
        if last := self._unsealed:
            self._recover(last)
            if last.end < floor:
                self._damaged(last, last.end)
            self.end = max(self.end, last.base + len(SEGMENT_HEADER))
        self.end = max(self.end, floor)

    @property
    def is_full(self) -> bool:
        return self.size >= self.max_size

    def append(self, drafts: Sequence[Draft]) -> None:
        """Write and sync all of them or, with an OSError, none."""
        self.seal()
        self._leave_room(sum(len(draft.entries) for draft in drafts))
        segment = self._unsealed or Segment(self.directory / f"{self.end:020}.journal", self.end, 0)
        if self._file is None:
            self._file = os.open(segment.path, os.O_WRONLY | os.O_CREAT, 0o666)
        try:
            size = _write_frames(self._file, segment, drafts)
            _sync_data(self._file)
            if not segment.size:
                sync_directory(self.directory)
        except OSError:
            self._take_back(self._file, segment)
            raise
        for draft in drafts:
            if draft.key != NO_KEY:
                self.resends.add(draft.key)
        with self.changed:
            if not segment.size:
                self._segments.append(segment)
                self._unsealed = segment
            self.size += size - segment.size
            segment.size = size
            self.end = segment.end
            self.changed.notify_all()

    def seal(self) -> None:
        """End the last file if it is large enough or from before a restart, so that it can be deleted."""
        if self._unsealed and (self._file is None or self._unsealed.size >= self.segment_size):
            self.resends.save()
            self.close()
            self._unsealed = None
            self._delete_delivered()

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def retain(self, positions: dict[int, int]) -> None:
        """Note from where on each of these route ids needs the journal, and delete what none needs."""
        with self.changed:
            self._needed_from.update(positions)
        self._delete_delivered()

    def forget(self, route_id: int) -> None:
        with self.changed:
            del self._needed_from[route_id]
        self._delete_delivered()

    def _delete_delivered(self) -> None:
        delivered = []
        with self.changed:
            needed = min(self._needed_from.values(), default=0)
            while self._segments and self._segments[0].end <= needed:
                if self._segments[0] is self._unsealed:
                    break
                delivered.append(self._segments.pop(0))
        for segment in delivered:
            segment.path.unlink(missing_ok=True)
            with self.changed:
                self.size -= segment.size
                self.changed.notify_all()

    def _leave_room(self, size: int) -> None:
        if not has_room(self.directory, size):
            self.close()  # so that the last file is sealed, and deleted once delivered
            raise OSError(errno.ENOSPC, "the disk is nearly full", str(self.directory))

    def _recover(self, last: Segment) -> None:
        # A killed process leaves frames that it never synced, and their resends will now be acked.
        with last.path.open("rb") as file:
            os.fsync(file.fileno())
        sync_directory(self.directory)
        for frame in self.frames(last.base, last.end):
            if self.verify(frame) and frame.key != NO_KEY:
                self.resends.add(frame.key)

    def _take_back(self, file: int, segment: Segment) -> None:
        with suppress(OSError):  # the next try writes over it anyway
            if segment.size:
                os.ftruncate(file, segment.size)
                os.fsync(file)
                self.close()
            else:
                self.close()
                segment.path.unlink()


def _write_frames(file: int, segment: Segment, drafts: Sequence[Draft]) -> int:
    """Returns the file's new size."""
    offset = segment.size
    joined = bytearray() if offset else bytearray(SEGMENT_HEADER)
    for draft in drafts:
        joined += draft.head(segment.base + offset + len(joined))
        if len(draft.entries) < _JOINED_WRITE:
            joined += draft.entries
            continue
        offset = _write(file, joined, offset)
        joined = bytearray()
        for step in in_steps(draft.entries):
            offset = _write(file, step, offset)
    return _write(file, joined, offset)


def _write(file: int, data: Buffer, offset: int) -> int:
    rest = memoryview(data)
    while rest:
        written = os.pwrite(file, rest, offset)
        rest, offset = rest[written:], offset + written
    return offset
