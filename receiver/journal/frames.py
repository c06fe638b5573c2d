"""The journal's file format.

A segment file is a header and then frames, one for each message. Every event has a position, a number that
only grows, and which is its identity for good. A frame states that of its first event, so the frames that
are still needed can be copied to a smaller file. Version 2 is:

    header  magic (14)  version (2)  and once it is complete: its size (8)  end position (8)  checksum (8)
    frame   mark (4)  head checksum (8)  body checksum (8)  body size (4)  count (4)  arrival (8)
            resend key (16)  label size (4)  position (8)  entries size (4)  label  body

The body is the entries. If it is smaller than they are, it is an LZ4 block, or gzip or zstd as it was sent.
The head's checksum is seeded with the number in the file's name plus the frame's offset. So a reader can
search for the next frame after damage, and never takes a copy of a frame inside a record for one.

Version 1 has only magic and version in its header. Its frames have another mark, lack the last two fields
and are never compressed; their position is that seed.
"""

import mmap
import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import BinaryIO, NamedTuple

import msgpack
import msgspec
import pyarrow as pa
import xxhash

from forwarder.errors import ForwarderError
from protocol import compression
from protocol.native import Buffer
from receiver.spool import LARGEST_IN_MEMORY, STEP_SIZE, evict, in_steps

VERSION = 2
NO_KEY = bytes(16)
UNROUTED = 0
"""The route id of what no route takes."""

_MAGIC = b"fanout-journal"
_V1_HEADER, _V2_START = (_MAGIC + version.to_bytes(2, "big") for version in (1, 2))
_EXTENT = struct.Struct("<QQ")
OPEN_HEADER = _V2_START + bytes(_EXTENT.size + 8)

_MARK_START = b"\xc1FR"
_V1_MARK, _MARK = _MARK_START + b"M", _MARK_START + b"2"
_SEAL = struct.Struct("<4sQ")
_FIELDS = struct.Struct("<QIIq16sIQI")
_V1_HEAD = struct.Struct("<4sQQIIq16sI")
_V2_REST = struct.Struct("<QI")

_LZ4 = pa.Codec("lz4_raw")
_WORTH_COMPRESSING = 512
_LARGEST_SHARE = 0.85
_LONGEST_CACHED_LABEL = 2048


class Label(NamedTuple):
    """Where a message goes. It is fixed on arrival, so a later change of `match` strands nothing."""

    tag: str
    routes: tuple[int, ...]
    destination: str | None = None
    """Replayed rejects go only to the destination that they missed."""
    refusal: str | None = None
    """Why the message is set aside, if it has no route."""
    joined_by: str | None = None
    """Replayed rejects that a filter had joined go on after that filter."""
    identities: bytes | None = None
    """The positions that replayed rejects had at first, as int64."""

    def encode(self) -> bytes:
        return bytes(msgpack.packb(tuple(self)))


def _decode_label(raw: bytes) -> Label:
    return Label(*msgpack.unpackb(raw, use_list=False))


_cached_label = lru_cache(maxsize=16384)(_decode_label)


def decode_label(raw: bytes) -> Label:
    return _decode_label(raw) if len(raw) > _LONGEST_CACHED_LABEL else _cached_label(raw)


class Draft(msgspec.Struct, gc=False):
    """A frame that has no place yet. One with no events is a tick: it only says what time it is."""

    label: bytes
    body: Buffer
    checksum: int
    size: int
    """Of the entries."""
    events: int
    arrived_ns: int
    key: bytes
    entries: Buffer | None = None
    """If they are at hand, and need not be taken from the body."""

    def head(self, seed: int, position: int) -> bytes:
        fields = (self.checksum, len(self.body), self.events, self.arrived_ns, self.key, len(self.label))
        rest = _FIELDS.pack(*fields, position, self.size) + self.label
        return _SEAL.pack(_MARK, xxhash.xxh3_64_intdigest(rest, seed)) + rest

    def placed(self, position: int, offset: int, length: int) -> "Frame":
        end, label = position + (self.events or 1), decode_label(self.label)
        body = memoryview(self.entries or self.body)
        return Frame(
            position,
            end,
            label,
            body,
            None,
            self.size,
            self.events,
            self.arrived_ns,
            self.key,
            offset,
            length,
        )


class Frame(msgspec.Struct, gc=False):
    position: int
    end: int
    label: Label
    body: memoryview
    """Not yet held against `checksum`."""
    checksum: int | None
    """None for one that has never left memory, and for a part of a frame that has been."""
    size: int
    events: int
    arrived_ns: int
    key: bytes
    offset: int
    length: int
    """These two are its place in its file."""

    def is_intact(self) -> bool:
        return self.checksum is None or checksum(self.body) == self.checksum

    def entries(self) -> Buffer:
        return decompress(self.body, self.size)

    def draft(self) -> Draft:
        assert self.checksum is not None
        label = self.label.encode()
        return Draft(label, self.body, self.checksum, self.size, self.events, self.arrived_ns, self.key)


def compress(entries: Buffer) -> Buffer:
    """A very large message stays as it is, so that it can be read from its file in steps."""
    if not _WORTH_COMPRESSING <= len(entries) <= LARGEST_IN_MEMORY:
        return entries
    packed: bytes = _LZ4.compress(entries, asbytes=True)
    return if_worthwhile(packed, entries)


def if_worthwhile(packed: Buffer, entries: Buffer) -> Buffer:
    """Both wait in memory for the writer, which a small saving is not worth."""
    return packed if 0 < len(packed) < _LARGEST_SHARE * len(entries) else entries


def decompress(body: Buffer, size: int) -> Buffer:
    if len(body) == size:
        return body
    if kind := compression.compression_of(body):
        return b"".join(compression.decompress(body, kind, size))
    entries: bytes = _LZ4.decompress(body, size, asbytes=True)
    return entries


def checksum(data: Buffer) -> int:
    if len(data) <= STEP_SIZE:
        return xxhash.xxh3_64_intdigest(data)
    state = xxhash.xxh3_64()
    for step in in_steps(data):
        state.update(step)
    return state.intdigest()


class Header(NamedTuple):
    version: int | None
    """None if the header is damaged."""
    size: int | None = None
    end: int | None = None
    """These two are known only for a complete file of version 2."""


def sealed_header(size: int, end: int) -> bytes:
    extent = _EXTENT.pack(size, end)
    return _V2_START + extent + xxhash.xxh3_64_digest(extent)


def read_header(file: BinaryIO) -> Header:
    """Raises ForwarderError for a segment of a later version."""
    header = file.read(len(OPEN_HEADER))
    if header.startswith(_V1_HEADER):
        return Header(1)
    if header == OPEN_HEADER:
        return Header(VERSION)
    if not header.startswith(_V2_START):
        if header.startswith(_MAGIC) and len(header) >= len(_V2_START):
            found = int.from_bytes(header[len(_MAGIC) : len(_V2_START)], "big")
            raise ForwarderError(
                f"{file.name} has format version {found}, and this release reads up to version {VERSION}"
            )
    elif len(header) == len(OPEN_HEADER):
        size, end = _EXTENT.unpack_from(header, len(_V2_START))
        if header == sealed_header(size, end):
            return Header(VERSION, size, end)
    return Header(None)


def first_offset(version: int | None) -> int:
    return len(OPEN_HEADER if version == VERSION else _V1_HEADER)


def scan(
    data: mmap.mmap, base: int, offset: int, stop: int, on_damage: Callable[[int], None]
) -> Iterator[Frame]:
    """The frames of a mapped segment between two offsets. `on_damage` gets each gap's offset."""
    view, size, evicted = memoryview(data), len(data), offset
    while offset < min(stop, size):
        if offset - evicted > STEP_SIZE:
            evict(view)
            evicted = offset
        if offset + _V1_HEAD.size <= size:
            mark, seal, summed, length, events, arrived_ns, key, label_size = _V1_HEAD.unpack_from(
                data, offset
            )
            label = offset + _V1_HEAD.size + (_V2_REST.size if mark == _MARK else 0)
            body = label + label_size
            if (
                mark in (_MARK, _V1_MARK)
                and (after := body + length) <= size
                and xxhash.xxh3_64_intdigest(view[offset + _SEAL.size : body], base + offset) == seal
            ):
                position, plain = (
                    _V2_REST.unpack_from(data, offset + _V1_HEAD.size)
                    if mark == _MARK
                    else (base + offset, length)
                )
                yield Frame(
                    position,
                    position + (events or 1),
                    decode_label(data[label:body]),
                    view[body:after],
                    summed,
                    plain,
                    events,
                    arrived_ns,
                    key,
                    offset,
                    after - offset,
                )
                offset = after
                continue
        on_damage(offset)
        if (offset := data.find(_MARK_START, offset + 1)) < 0:
            return
