"""Appending to the journal, and giving back the room of what has been delivered."""

import errno
import os
import threading
import time
from collections.abc import Hashable, Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from forwarder import faults
from forwarder.durable import make_directories, sync_data, sync_directory
from forwarder.errors import describe
from forwarder.kernel import write_at
from forwarder.log import log
from protocol.native import Buffer
from receiver.config import JournalOptions
from receiver.journal.frames import NO_KEY, OPEN_HEADER, VERSION, Draft, Frame, Header, sealed_header
from receiver.journal.index import Index, is_needed
from receiver.journal.resends import ResendWindow
from receiver.journal.segments import UNKNOWN_END, OwnedSegments, Segment
from receiver.journal.tail import Tail
from receiver.spool import STEP_SIZE, has_room, in_steps

_LARGEST_SEGMENT = 64 << 20
_WORTH_SKIPPING_CACHE = 100 << 10
_SMALL_SEGMENT = 1 << 20
"""A compacted file takes in the next one's frames up to this size."""
_COMPACTION_DELAY_SECONDS = 5
"""Routes that are merely a little behind will be done with a file by then."""


class Journal(OwnedSegments):
    """One thread appends and seals, one runs `shrink`, and any may read and retain.

    A file from before a restart is never appended to, so a torn tail stays at the end of its file.
    """

    def __init__(self, data_dir: Path, options: JournalOptions, floor: int = 0) -> None:
        """`floor` is the furthest position that a cursor knows, which lost files must not bring back."""
        last = max(data_dir.glob("journal/*.journal"), default=None)
        if last and not last.stat().st_size:  # A crash came between making it and its first write.
            last.unlink()
        super().__init__(data_dir)
        make_directories(self.directory)
        for leftover in [*self._merged, *self.directory.glob("*.compacted")]:
            leftover.unlink()
        self.max_size = options.max_size
        self.segment_size = min(_LARGEST_SEGMENT, options.max_size // 8)
        self.resends = ResendWindow(self.directory / "resends", options.resend_window)
        self.may_shrink = threading.Event()
        self._files_size = sum(segment.size for segment in self._segments)
        self._retained: dict[Hashable, tuple[int, int, int]] = {}
        self._held_size = 0
        self._sparse_since: dict[Segment, float] = {}
        self._file: int | None = None
        self._unsealed: Segment | None = None
        if self._segments and self._segments[-1].header.end is None:
            self._unsealed = self._recover(self._segments[-1])
        # The clock keeps identities apart even if a file's tail is lost, or data_dir is put back from a copy.
        self.end = max(floor, time.time_ns(), *(segment.end for segment in self._segments[-1:]))
        self.tail = Tail(self.end)

    @property
    def size(self) -> int:
        return self._files_size + self._held_size

    @property
    def is_full(self) -> bool:
        return self.size >= self.max_size

    @property
    def is_crowded(self) -> bool:
        return self.size >= self.max_size / 2

    def frames(self, route: int, start: int, end: int = UNKNOWN_END) -> Iterator[Frame]:
        if (newest := self.tail.since(route, start)) is None:
            return super().frames(route, start, end)
        return (frame for frame in newest if frame.position < end and route in frame.label.routes)

    def append(self, drafts: Sequence[Draft]) -> None:
        """Write and sync all of them or, with an OSError, none."""
        self.seal()
        self._leave_room(size := sum(len(draft.body) for draft in drafts))
        path = self.directory / f"{self.end:020}.journal"
        segment = self._unsealed or Segment(path, self.end, self.end, 0, Header(VERSION), Index())
        if self._file is None:
            self._file = os.open(segment.path, os.O_WRONLY | os.O_CREAT, 0o666)
        skips_cache = size > _WORTH_SKIPPING_CACHE and not self.tail.is_overrun  # Or it is read back soon.
        try:
            frames = list(_write_frames(self._file, segment, _numbered(drafts, self.end), skips_cache))
            sync_data(self._file)
            if not segment.size:
                sync_directory(self.directory)
        except OSError:
            self._take_back(self._file, segment)
            raise
        for draft in drafts:
            if draft.key != NO_KEY:
                self.resends.add(draft.key)
        index = self._index(segment)
        with self.changed:
            if not segment.size:
                self._segments.append(segment)
                self._unsealed = segment
            for frame in frames:
                index.add(frame)
            self.tail.extend(frames)
            size = frames[-1].offset + frames[-1].length
            self._files_size += size - segment.size
            segment.size = size
            self.end = segment.end = index.blocks[-1].end

    def seal(self) -> None:
        """End the last file if it is large enough or from before a restart, so that it can be deleted."""
        if (last := self._unsealed) and (self._file is None or last.size >= self.segment_size):
            self.resends.save()
            if last.header.version == VERSION and last.path.name not in self.damaged_files:
                with suppress(FileNotFoundError), last.path.open("r+b") as file:
                    file.write(
                        sealed_header(last.size, last.end)
                    )  # Not synced: it only helps to find damage.
            self.close()
            self._unsealed = None
            self.may_shrink.set()

    def close(self) -> None:
        if self._file is not None:
            os.close(self._file)
            self._file = None

    def retain(self, owner: Hashable, route: int, position: int, held_size: int = 0) -> None:
        """Keep the route's frames from this position on. `held_size` is what its owner keeps elsewhere."""
        with self.changed:
            self._held_size += held_size - self._retained.get(owner, (0, 0, 0))[2]
            self._retained[owner] = route, position, held_size
            if len(self._segments) > 1 or not self._unsealed or self._held_size or self.is_crowded:
                self.may_shrink.set()

    def forget(self, owner: Hashable) -> None:
        with self.changed:
            self._held_size -= self._retained.pop(owner)[2]
        self.may_shrink.set()

    def shrink(self) -> None:
        """Delete the files that no route needs, and compact those of which less than half is needed."""
        positions: dict[int, int] = {}
        with self.changed:
            for route, position, _ in self._retained.values():
                positions[route] = min(position, positions.get(route, position))
            segments = [segment for segment in self._segments if segment is not self._unsealed]
        now, sparse = time.monotonic(), {}
        for segment in segments:
            needed = self._index(segment).needed_size(positions)
            if not needed:
                self._replace([segment], None)
            elif needed < (segment.size - len(OPEN_HEADER)) / 2:
                sparse[segment] = self._sparse_since.get(segment, now)
        self._sparse_since = sparse
        for segment, since in sparse.items():
            if self.is_crowded or now - since >= _COMPACTION_DELAY_SECONDS:
                try:
                    self._compact(segment, positions)
                except OSError as error:
                    log.warning("cannot compact a journal file", error=describe(error))
                    return
        with self.changed:
            self.changed.notify_all()

    def _compact(self, segment: Segment, positions: dict[int, int]) -> None:
        """Put in its place a file of only the frames that are needed."""
        place = self._segments.index(segment)
        before = self._segments[place - 1] if place else None
        group = (
            [before, segment]
            if before and before.size < min(_SMALL_SEGMENT, self.segment_size / 2)
            else [segment]
        )
        first = group[0]
        compacted = Segment(first.path, first.base, segment.end, 0, Header(VERSION), index := Index())
        draft = first.path.with_suffix(".compacted")
        frames = (
            (frame.position, frame.draft())
            for each in group
            for frame in self._all_frames(each)
            if is_needed(frame.label.routes, frame.end, positions) and self.verify(frame)
        )
        try:
            with draft.open("wb", buffering=0) as file:
                for frame in _write_frames(file.fileno(), compacted, frames):
                    index.add(frame)
                compacted.size = os.fstat(file.fileno()).st_size
                write_at(file.fileno(), [sealed_header(compacted.size, compacted.end)], 0, False)
                os.fsync(file.fileno())
            faults.point("journal.compacted")
            self._replace(group, (draft, compacted))
        finally:
            draft.unlink(missing_ok=True)

    def _replace(self, group: list[Segment], successor: tuple[Path, Segment] | None) -> None:
        with self.changed:
            place = self._segments.index(group[0])
            if successor:
                successor[0].replace(group[0].path)
            self._segments[place : place + len(group)] = [successor[1]] if successor else []
        if successor:
            faults.point("journal.replaced")
            sync_directory(self.directory)
        for segment in group[1:] if successor else group:
            segment.path.unlink(missing_ok=True)
        with self.changed:
            self._files_size += (successor[1].size if successor else 0) - sum(each.size for each in group)
            self.changed.notify_all()

    def _leave_room(self, size: int) -> None:
        if not has_room(self.directory, size):
            self.close()  # so that the last file is sealed, and deleted once delivered
            raise OSError(errno.ENOSPC, "the disk is nearly full", str(self.directory))

    def _recover(self, last: Segment) -> Segment:
        # A killed process leaves frames that it never synced, and their resends will now be acked.
        with last.path.open("rb") as file:
            os.fsync(file.fileno())
        sync_directory(self.directory)
        end = last.base + 1
        for frame in self._all_frames(last):
            end = frame.end
            if self.verify(frame) and frame.key != NO_KEY:
                self.resends.add(frame.key)
        last.end = end
        return last

    def _take_back(self, file: int, segment: Segment) -> None:
        with suppress(OSError):  # the next try writes over it anyway
            if segment.size:
                os.ftruncate(file, segment.size)
                os.fsync(file)
                self.close()
            else:
                self.close()
                segment.path.unlink()


def _numbered(drafts: Sequence[Draft], position: int) -> Iterator[tuple[int, Draft]]:
    for draft in drafts:
        yield position, draft
        position += draft.events or 1


def _write_frames(
    file: int, segment: Segment, drafts: Iterable[tuple[int, Draft]], skips_cache: bool = False
) -> Iterator[Frame]:
    """Takes drafts with their positions. All is written once the last frame has been taken."""
    written = segment.size
    parts: list[Buffer] = [] if written else [OPEN_HEADER]
    offset = written or len(OPEN_HEADER)
    for position, draft in drafts:
        head = draft.head(segment.base + offset, position)
        yield draft.placed(position, offset, len(head) + len(draft.body))
        parts.append(head)
        offset += len(head)
        for step in in_steps(draft.body) if len(draft.body) > STEP_SIZE else (draft.body,):
            parts.append(step)
            offset += len(step)
            if offset - written >= STEP_SIZE:
                write_at(file, parts, written, skips_cache)
                parts, written = [], offset
    write_at(file, parts, written, skips_cache)
