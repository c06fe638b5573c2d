"""The journal's file format.

A segment file is a header and then frames, one for each message. A position is the number in the
file's name plus an offset in the file, so positions grow across files. A frame is:

    mark (4)  head checksum (8)  entries checksum (8)  entries size (4)  count (4)  arrival (8)
    resend key (16)  label size (4)  label  entries

The head's checksum is seeded with the frame's position. So a reader can search for the next frame
after damage, and never takes a copy of a frame inside a record for one.
"""

import mmap
import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

import msgpack
import xxhash

from forwarder.errors import ForwarderError
from protocol.native import Buffer
from receiver.spool import STEP_SIZE, evict, in_steps

VERSION = 1
NO_KEY = bytes(16)
UNROUTED = 0
"""The route id of what no route takes."""

_MAGIC = b"fanout-journal"
SEGMENT_HEADER = _MAGIC + VERSION.to_bytes(2, "big")
_MARK = b"\xc1FRM"
_SEAL = struct.Struct("<4sQ")
_FIELDS = struct.Struct("<QIIq16sI")
_HEAD = struct.Struct("<4sQQIIq16sI")


class Label(NamedTuple):
    """Where a message goes. It is fixed on arrival, so a later change of `match` strands nothing."""

    tag: str
    routes: tuple[int, ...]
    destination: str | None = None
    """Replayed rejects go only to the destination that they missed."""
    refusal: str | None = None
    """Why the message is set aside, if it has no route."""

    def encode(self) -> bytes:
        return bytes(msgpack.packb(tuple(self)))


@lru_cache(maxsize=4096)
def _decode_label(raw: bytes) -> Label:
    return Label(*msgpack.unpackb(raw, use_list=False))


class Draft(NamedTuple):
    """A frame that has no position yet."""

    label: bytes
    entries: Buffer
    checksum: int
    events: int
    arrived_ns: int
    key: bytes

    def head(self, position: int) -> bytes:
        fields = _FIELDS.pack(
            self.checksum, len(self.entries), self.events, self.arrived_ns, self.key, len(self.label)
        )
        rest = fields + self.label
        return _SEAL.pack(_MARK, xxhash.xxh3_64_intdigest(rest, position)) + rest


class Frame(NamedTuple):
    position: int
    end: int
    label: Label
    entries: memoryview
    """Not yet held against `checksum`."""
    checksum: int
    events: int
    arrived_ns: int
    key: bytes

    def is_intact(self) -> bool:
        return checksum(self.entries) == self.checksum


def checksum(entries: Buffer) -> int:
    if len(entries) <= STEP_SIZE:
        return xxhash.xxh3_64_intdigest(entries)
    state = xxhash.xxh3_64()
    for step in in_steps(entries):
        state.update(step)
    return state.intdigest()


def has_header(path: Path) -> bool:
    """Raises ForwarderError for a segment of another version."""
    with path.open("rb") as file:
        header = file.read(len(SEGMENT_HEADER))
    if len(header) == len(SEGMENT_HEADER) and header.startswith(_MAGIC) and header != SEGMENT_HEADER:
        found = int.from_bytes(header[len(_MAGIC) :], "big")
        raise ForwarderError(f"{path} has format version {found}, and this release reads version {VERSION}")
    return header == SEGMENT_HEADER


def scan(data: mmap.mmap, base: int, start: int, on_damage: Callable[[int], None]) -> Iterator[Frame]:
    """The frames of a mapped segment from position `start` on. `on_damage` gets each gap's position."""
    view, size = memoryview(data), len(data)
    offset = evicted = max(start - base, len(SEGMENT_HEADER))
    while offset < size:
        if offset - evicted > STEP_SIZE:
            evict(view)
            evicted = offset
        if offset + _HEAD.size <= size:
            mark, seal, summed, length, events, arrived_ns, key, label_size = _HEAD.unpack_from(data, offset)
            body = offset + _HEAD.size + label_size
            end = body + length
            if (
                mark == _MARK
                and end <= size
                and xxhash.xxh3_64_intdigest(view[offset + _SEAL.size : body], base + offset) == seal
            ):
                label = _decode_label(data[offset + _HEAD.size : body])
                yield Frame(base + offset, base + end, label, view[body:end], summed, events, arrived_ns, key)
                offset = end
                continue
        on_damage(base + offset)
        if (offset := data.find(_MARK, offset + 1)) < 0:
            return
