"""Rejects: JSON Lines that an operator can read, with each event's own bytes for `replay`.

A file belongs to one step of one route. It is staged in the route's folder, counts once the
cursor names it, and is then renamed into `rejects/`. So a crash neither loses nor repeats one.
"""

import json
import os
from collections.abc import Iterator, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import BinaryIO, Self

import msgspec
import pyarrow as pa

from forwarder import records
from forwarder.durable import make_directories, sync_directory
from forwarder.errors import ForwarderError
from forwarder.pages import RECORD, TAG, TIME, Page
from receiver.delivery.cursors import Cursor
from receiver.delivery.reading import Unreadable
from receiver.journal.frames import UNROUTED

VERSION = 1


class Reject(msgspec.Struct):
    version: int
    reason: str
    route: str | None
    """None if no route took it."""
    destination: str | None
    """None if it missed all of the route's."""
    tag: str
    time: str
    record: msgspec.Raw
    """For reading. JSON cannot hold all that msgpack can, so `replay` takes `entry`."""
    entry: bytes

    def is_edited(self) -> bool:
        """Whether `record` no longer shows `entry`, so that a replay would undo the change."""
        entry = records.to_json(pa.array([self.entry], pa.binary()))[0].as_py()
        shown = bytes(self.record).decode(errors="replace")
        if entry == shown or entry.endswith(f",{shown}]"):
            return False
        value = json.loads(entry)
        return json.loads(shown) not in (value, value[-1] if isinstance(value, list) and value else value)


class _Versioned(msgspec.Struct):
    version: int


def rejects_directory(data_dir: Path) -> Path:
    return data_dir / "rejects"


def read_rejects(path: Path) -> Iterator[Reject]:
    with path.open("rb") as file:
        for number, line in enumerate(file, 1):
            if line.isspace():
                continue
            try:
                if (found := msgspec.json.decode(line, type=_Versioned).version) != VERSION:
                    raise ForwarderError(
                        f"{path} has format version {found}, and this release reads version {VERSION}"
                    )
                yield msgspec.json.decode(line, type=Reject)
            except ValueError as error:
                raise ForwarderError(f"{path}:{number} is not a reject: {error}") from None


def publish(cursor: Cursor) -> Path | None:
    """Put in place the file that the cursor names, unless that is done."""
    if cursor.progress.rejects is None or not (staged := cursor.directory / cursor.progress.rejects).exists():
        return None
    target = rejects_directory(cursor.directory.parents[1]) / staged.name
    make_directories(target.parent)
    staged.replace(target)
    sync_directory(target.parent)
    sync_directory(cursor.directory)
    return target


class StagedRejects:
    """Leaving the `with` block syncs the file. There is none if nothing was added."""

    def __init__(self, cursor: Cursor, name: str) -> None:
        self.count = 0
        self.first_reason: str | None = None
        self._route = None if cursor.id == UNROUTED else cursor.name
        self._path = cursor.directory / name
        self._file: BinaryIO | None = None

    def __enter__(self) -> Self:
        self._path.unlink(missing_ok=True)  # an earlier try's
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if self._file is None:
            return
        if kind is not None:
            with suppress(OSError):
                self._file.close()
            self._path.unlink(missing_ok=True)
            return
        with self._file:
            self._file.flush()
            os.fsync(self._file.fileno())
        sync_directory(self._path.parent)

    def add(self, page: Page, reasons: Sequence[str], destination: str | None) -> None:
        self._write(
            reasons,
            destination,
            page.column(TAG).to_pylist(),
            records.lift(records.from_rows(page.select([TIME])), TIME).strings.to_pylist(),
            page.column(RECORD),
            records.to_entries(page),
        )

    def add_unreadable(self, unreadable: Unreadable) -> None:
        label, arrived_ns, bad = unreadable
        raw = pa.array([entry.raw for entry in bad], pa.binary())
        time = datetime.fromtimestamp(arrived_ns / 1e9, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f000Z")
        reasons = [label.refusal or entry.reason for entry in bad]
        self._write(reasons, label.destination, [label.tag] * len(bad), [time] * len(bad), raw, raw)

    def _write(
        self,
        reasons: Sequence[str],
        destination: str | None,
        tags: Sequence[str],
        times: Sequence[str],
        shown: pa.Array,
        entries: pa.Array,
    ) -> None:
        if not reasons:
            return
        texts = records.to_json(shown).to_pylist()
        lines = [
            Reject(VERSION, reason, self._route, destination, tag, time, msgspec.Raw(text), entry)
            for reason, tag, time, text, entry in zip(
                reasons, tags, times, texts, entries.to_pylist(), strict=True
            )
        ]
        self._file = self._file or self._path.open("wb")
        self._file.write(msgspec.json.Encoder().encode_lines(lines))
        self.count += len(lines)
        self.first_reason = self.first_reason or reasons[0]
