"""How far each destination has come, on disk.

Frames name a route by its id, so that its name can change. Its folder has a folder for each destination.
There the cursor is written to two files in turn, which takes one sync where replacing a file takes two. The
intact one with the higher serial number counts.
"""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import msgspec
import pyarrow as pa
import xxhash

from forwarder.contract import Json
from forwarder.durable import make_directories, read_state, sync_data, sync_directory, write_state
from forwarder.errors import ForwarderError
from forwarder.kernel import write_at
from forwarder.pages import RECORD
from receiver.journal.frames import UNROUTED
from receiver.journal.segments import Backlog, Segments

ROUTE_FORMAT, VERSION = "route cursor", 2
NO_RECORD = msgspec.Raw(b"null")
_SLOTS = ("cursor.a", "cursor.b")
_ID = "[0-9a-f]" * 8


class Held(msgspec.Struct, frozen=True):
    """A file of rows that have left the journal and the filters behind, and wait for a later batch."""

    file: str
    slice_end: float
    """Of their time slice, or 0."""
    records: int
    bytes: int
    stored: int
    arrived: float


class Checkpoint(msgspec.Struct, frozen=True):
    """All events before `position` are delivered, rejected, or here."""

    position: int
    states: dict[str, bytes] = {}
    """Those of the filters on the way to the destination."""
    held: tuple[Held, ...] = ()


class Batch(msgspec.Struct, frozen=True):
    """It starts at the checkpoint. Once it has `cuts` it is fixed, and every try repeats it."""

    id: str
    started_at: float
    cuts: tuple[int, ...] = ()
    """Where its pieces end."""
    size: int = 0
    takes: tuple[str, ...] = ()
    """The files of held rows that it starts with."""
    defers: tuple[float, float, float] | None = None
    """Rows with times from the first up to the second are held, in slices as long as the third."""
    settled_below: int | None = None
    """If it goes in parts, because it was refused: the identity up to which its rows are done with."""
    settled: tuple[int, ...] = ()
    """Further such rows. Only a batch of version 1 has them."""
    published: tuple[str, ...] = ()
    """For `Transaction.published`."""

    @property
    def is_partly_delivered(self) -> bool:
        return self.settled_below is not None or bool(self.settled or self.published)


class Progress(msgspec.Struct, frozen=True):
    destination: str | None
    """None for the cursor that takes what no destination of the route can."""
    digest: str
    """Of the destination's options, by which it is known if its name changes."""
    checkpoint: Checkpoint
    batch: Batch | None = None
    commit: msgspec.Raw = NO_RECORD
    """The record of the batch's commit."""
    parked: tuple[msgspec.Raw, ...] = ()
    """Those of commits that the cursor has passed, and that have something left to do at their
    destination."""
    rejects: str | None = None
    """The file of rejects that the last step staged. It counts, even if it is not yet in place."""
    serial: int = 0


class Cursor:
    def __init__(self, directory: Path, progress: Progress, slot: int = 0) -> None:
        self.directory = directory
        self.progress = progress
        self._slot = slot
        """The one to write next. The other is the last that was synced."""
        self._is_saved = True

    @classmethod
    def load(cls, directory: Path) -> "Cursor":
        found = [
            (progress, slot) for slot, name in enumerate(_SLOTS) if (progress := _read(directory / name))
        ]
        if not found:
            raise ForwarderError(f"the cursor in {directory} is damaged")
        progress, slot = max(found, key=lambda each: each[0].serial)
        return cls(directory, progress, 1 - slot)

    @property
    def position(self) -> int:
        return self.progress.checkpoint.position

    @property
    def reach(self) -> int:
        """The furthest position that it knows to have been synced."""
        return max([self.position, *(self.progress.batch.cuts if self.progress.batch else ())])

    @property
    def has_waiting_rows(self) -> bool:
        states = self.progress.checkpoint.states.values()
        return any(RECORD in pa.ipc.open_stream(state).schema.names for state in states)

    @property
    def has_parked_rows(self) -> bool:
        """Whether a commit that it has passed is decided, and has yet to publish its rows."""
        return any(msgspec.json.decode(each)["phase"] == "decided" for each in self.progress.parked)

    def update(self, sync: bool = True, **changes: object) -> None:
        """Without `sync` it survives a kill but perhaps not a power cut.

        The change stands even if this raises, since it may have reached the disk. `insist` then comes first.
        """
        self.progress = msgspec.structs.replace(self.progress, serial=self.progress.serial + 1, **changes)
        self._is_saved = False
        text = msgspec.json.encode(self.progress)
        content = b"%s\n%s\n" % (text, xxhash.xxh3_64_hexdigest(text).encode())
        path = self.directory / _SLOTS[self._slot]
        try:
            file = os.open(path, os.O_WRONLY)  # Not emptied first, so that a full disk has room for it.
            try:
                write_at(file, [content], 0, False)
                os.ftruncate(file, len(content))
                if sync:
                    sync_data(file)
            finally:
                os.close(file)
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(path)) from None
        self._slot ^= sync
        self._is_saved = True

    def insist(self) -> None:
        if not self._is_saved:
            self.update()

    def sync(self) -> None:
        """Before the first update by a new process, which writes over the older file."""
        with (self.directory / _SLOTS[1 - self._slot]).open("rb") as file:
            os.fsync(file.fileno())

    def tidy(self) -> None:
        """Delete the files that it does not name, which tries that failed have left."""
        named = {*_SLOTS, self.progress.rejects, *(held.file for held in self.progress.checkpoint.held)}
        for path in self.directory.iterdir():
            if path.name not in named:
                path.unlink()

    def backlog(self, journal: Segments, route: int) -> Backlog:
        checkpoint = self.progress.checkpoint
        backlog = journal.backlog(route, checkpoint.position)
        for held in checkpoint.held:
            backlog.add(held.records, held.bytes, held.stored)
            arrived_ns = int(held.arrived * 1e9)
            backlog.oldest_ns = min(backlog.oldest_ns or arrived_ns, arrived_ns)
        return backlog

    def remove(self) -> None:
        _remove(self.directory)


@dataclass(frozen=True)
class CursorRecord:
    """Keeps a commit's record in the cursor, so that one sync saves both."""

    cursor: Cursor

    def read(self) -> Json | None:
        record: Json | None = msgspec.json.decode(self.cursor.progress.commit)
        return record

    def write(self, state: Json) -> None:
        self.cursor.update(commit=msgspec.Raw(msgspec.json.encode(state)))

    def remove(self) -> None:
        self.cursor.update(sync=False, commit=NO_RECORD)


@dataclass
class ParkedRecord:
    cursor: Cursor
    record: msgspec.Raw

    def read(self) -> Json | None:
        record: Json = msgspec.json.decode(self.record)
        return record

    def write(self, state: Json) -> None:
        others, self.record = self._others(), msgspec.Raw(msgspec.json.encode(state))
        self.cursor.update(parked=(*others, self.record))

    def remove(self) -> None:
        self.cursor.update(parked=self._others())

    def _others(self) -> tuple[msgspec.Raw, ...]:
        return tuple(each for each in self.cursor.progress.parked if each != self.record)


class RouteFolder:
    def __init__(
        self, directory: Path, name: str, cursors: list[Cursor], version_1: Json | None = None
    ) -> None:
        self.directory = directory
        self.id = int(directory.name, 16)
        self.name = name
        self.cursors = cursors
        self.version_1 = version_1
        """Its state in that format, until it is migrated."""

    @classmethod
    def create(cls, data_dir: Path, name: str, position: int, id: int | None = None) -> "RouteFolder":
        while id is None or (id != UNROUTED and (data_dir / "routes" / f"{id:08x}").exists()):
            id = 1 + secrets.randbelow(0xFFFFFFFF)
        folder = cls(data_dir / "routes" / f"{id:08x}", name, [])
        shutil.rmtree(folder.directory, ignore_errors=True)
        make_directories(folder.directory)
        folder.add(Progress(None, "", Checkpoint(position)))
        folder.rename(name)
        return folder

    def rename(self, name: str) -> None:
        write_state(self.directory / "cursor.json", ROUTE_FORMAT, VERSION, {"name": name})
        self.name = name

    def add(self, progress: Progress) -> Cursor:
        id = secrets.token_hex(4)
        cursor = Cursor(self.directory / f".{id}", progress)
        cursor.directory.mkdir()
        for name in _SLOTS:
            (cursor.directory / name).touch()
        cursor.update()
        sync_directory(cursor.directory)
        cursor.directory = cursor.directory.rename(self.directory / id)
        sync_directory(self.directory)
        self.cursors = [*self.cursors, cursor]
        return cursor

    def discard(self, cursor: Cursor) -> None:
        self.cursors = [each for each in self.cursors if each is not cursor]
        cursor.remove()

    def remove(self) -> None:
        _remove(self.directory)


def load_routes(data_dir: Path) -> list[RouteFolder]:
    """It changes nothing, so it may run beside a daemon."""
    routes = []
    for path in sorted(data_dir.glob(f"routes/{_ID}/cursor.json")):
        try:
            state = read_state(path, ROUTE_FORMAT, VERSION)
        except ForwarderError as error:
            try:
                state = read_state(path, ROUTE_FORMAT, 1) or {}
            except ForwarderError:
                raise error from None
            stand_in = Cursor(path.parent, Progress(None, "", Checkpoint(state["position"])))
            routes.append(RouteFolder(path.parent, state["name"], [stand_in], state))
        else:
            if state is not None:
                routes.append(RouteFolder(path.parent, state["name"], list(_cursors(path.parent))))
    return routes


def _cursors(directory: Path) -> Iterator[Cursor]:
    for path in sorted(directory.glob(_ID)):
        with suppress(FileNotFoundError):
            yield Cursor.load(path)


def _read(path: Path) -> Progress | None:
    text, _, rest = path.read_bytes().partition(b"\n")
    if not rest.startswith(xxhash.xxh3_64_hexdigest(text).encode()):
        return None
    return msgspec.json.decode(text, type=Progress)


def _remove(directory: Path) -> None:
    """It goes in one step."""
    hidden = directory.with_name(f".{directory.name}")
    shutil.rmtree(hidden, ignore_errors=True)
    directory.rename(hidden)
    sync_directory(directory.parent)
    shutil.rmtree(hidden)
