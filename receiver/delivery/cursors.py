"""How far each route has come. Frames name a route by its id, so its name can change."""

import secrets
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import msgspec

from forwarder.durable import make_directories, read_state, sync_directory, write_state
from forwarder.errors import ForwarderError
from receiver.journal.frames import UNROUTED, Frame
from receiver.journal.segments import Segments

_FORMAT, _VERSION = "route cursor", 1


class Line(msgspec.Struct, frozen=True):
    """The pieces of a Docker line that waits for more."""

    tag: str
    partial_id: str
    time_ns: int
    record: bytes
    """Of the earliest piece, without its text."""
    pieces: dict[int, bytes]
    last: int | None
    """The last piece's ordinal, if it has come."""
    seen_at: float


class Batch(msgspec.Struct, frozen=True):
    """All that decides which rows it has is fixed here, so a restart repeats it exactly."""

    id: str
    start: int
    end: int
    started_at: float
    horizon: float
    """It has all of the route's events that arrived up to this time."""
    join_timeout: float | None
    places: dict[str, str] = {}
    """What the destinations' names stand for."""
    done: tuple[str, ...] = ()
    """The destinations that have all of it."""
    narrowing: str | None = None
    """The destination that gets it in parts, because it refused the whole."""
    parts: tuple[tuple[int, int], ...] = ()
    """The ranges of rows that are left for that one, the next first."""


class Progress(msgspec.Struct, frozen=True):
    name: str
    position: int
    batch: Batch | None = None
    lines: tuple[Line, ...] = ()
    rejects: str | None = None
    """The file of rejects that the last step staged. It counts, even if it is not yet in place."""


class Backlog(NamedTuple):
    records: int
    bytes: int
    oldest_ns: int | None


class Cursor:
    def __init__(self, data_dir: Path, id: int, progress: Progress) -> None:
        self.id = id
        self.progress = progress
        self.directory = data_dir / "routes" / f"{id:08x}"
        self.commit_path = self.directory / "commit.json"

    @classmethod
    def create(cls, data_dir: Path, name: str, position: int, id: int | None = None) -> "Cursor":
        while id is None or (id != UNROUTED and (data_dir / "routes" / f"{id:08x}").exists()):
            id = 1 + secrets.randbelow(0xFFFFFFFF)
        cursor = cls(data_dir, id, Progress(name, position))
        make_directories(cursor.directory)
        cursor.update()
        return cursor

    @property
    def name(self) -> str:
        return self.progress.name

    @property
    def reach(self) -> int:
        """The furthest position that it knows to have been synced."""
        return self.progress.batch.end if self.progress.batch else self.progress.position

    def update(self, **changes: object) -> None:
        progress = msgspec.structs.replace(self.progress, **changes)
        write_state(self.directory / "cursor.json", _FORMAT, _VERSION, msgspec.to_builtins(progress))
        self.progress = progress

    def frames(self, journal: Segments, start: int, end: int) -> Iterator[Frame]:
        return (frame for frame in journal.frames(start, end) if self.id in frame.label.routes)

    def backlog(self, journal: Segments) -> Backlog:
        lines = self.progress.lines
        records, size = len(lines), sum(len(piece) for line in lines for piece in line.pieces.values())
        oldest = min((int(line.seen_at * 1e9) for line in lines), default=None)
        for frame in self.frames(journal, self.progress.position, journal.end):
            records, size = records + frame.events, size + len(frame.entries)
            oldest = oldest or frame.arrived_ns
        return Backlog(records, size, oldest)

    def has_work(self, journal: Segments) -> bool:
        waiting = next(self.frames(journal, self.progress.position, journal.end), None)
        return bool(waiting or self.progress.batch or self.progress.lines)

    def remove(self) -> None:
        (self.directory / "cursor.json").unlink()
        shutil.rmtree(self.directory)
        sync_directory(self.directory.parent)


def load_cursors(data_dir: Path) -> list[Cursor]:
    cursors = []
    for path in sorted(data_dir.glob(f"routes/{'[0-9a-f]' * 8}/cursor.json")):
        if (state := read_state(path, _FORMAT, _VERSION)) is not None:
            try:
                progress = msgspec.convert(state, Progress, str_keys=True)
            except msgspec.ValidationError as error:
                raise ForwarderError(f"{path} is damaged: {error}") from None
            cursors.append(Cursor(data_dir, int(path.parent.name, 16), progress))
    return cursors
