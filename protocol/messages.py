"""Whole Forward messages and acks, to and from bytes."""

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import Any, Literal, TypeAlias

import msgpack

from protocol.compression import Compression, compress, compression_of, decompress
from protocol.errors import LimitError, refusal
from protocol.native import Buffer, kernel
from protocol.native.codes import MAX_TAG_SIZE
from protocol.native.heads import Type, array_head, bin_head, map_head, read_head

Signal: TypeAlias = Literal["logs", "metrics", "traces", "unknown"]

MAX_MESSAGE_SIZE = 256 << 20
MAX_OPTIONS_SIZE = 4 << 20
MAX_OPTIONS = 256
MAX_OPTION_CONTAINERS = 1 << 18
"""One byte of msgpack can become seventy as a Python dict or list."""

_SIGNALS: tuple[Signal, ...] = ("logs", "metrics", "traces")
_TEXT = (Type.STR, Type.BIN)
_PACKED_OPTIONS = {"chunk", "compressed", "fluent_signal", "fanout"}


@dataclass(slots=True)
class Message:
    tag: str
    entries: memoryview
    """Concatenated `[time, record]` entries, not yet checked, and still compressed if they came so."""
    compression: Compression | None = None
    chunk: bytes | None = None
    """The raw msgpack of the id to acknowledge."""
    signal: Signal = "logs"
    """Only logs have entries; the body of another signal is opaque."""
    options: dict[str, Any] = field(default_factory=dict)

    def pieces(self, max_size: int = MAX_MESSAGE_SIZE) -> Iterator[Buffer]:
        """The uncompressed entries, in pieces that end anywhere. Raises ProtocolError or LimitError."""
        if self.compression:
            yield from decompress(self.entries, self.compression, max_size)
        else:
            yield self.entries


def decode(frame: Buffer) -> Message | None:
    """One whole message of any mode; None for a nil heartbeat."""
    try:
        return _decode(memoryview(frame))
    except (ValueError, OverflowError) as error:
        raise refusal(error, "broken message") from None


def decode_tag(raw: Buffer) -> str:
    if len(raw) > MAX_TAG_SIZE:
        raise LimitError(f"a tag is longer than the limit of {MAX_TAG_SIZE} bytes")
    return str(raw, "utf-8", "replace")


def ack(chunk: bytes, extra: Mapping[str, Any] | None = None) -> bytes:
    """The reply to `Message.chunk`. Some clients fail on extra keys, so add them only for our own."""
    if not extra:
        return b"\x81\xa3ack" + chunk
    pairs = (msgpack.packb(item) for pair in extra.items() for item in pair)
    return b"".join([map_head(1 + len(extra)), b"\xa3ack", chunk, *pairs])


def json_ack(chunk: bytes) -> bytes:
    """The reply on a connection that uses the JSON form."""
    reply = {"ack": msgpack.unpackb(chunk, unicode_errors="replace")}
    return json.dumps(reply, ensure_ascii=False, separators=(",", ":")).encode()


def decode_ack(frame: Buffer) -> dict[str, Any]:
    """A server's reply, with the id under `ack`."""
    try:
        return _options(memoryview(frame))[0]
    except (ValueError, OverflowError) as error:
        raise refusal(error, "broken ack") from None


def packed_forward(
    tag: str, body: Buffer, options: Mapping[str, Any] | None = None, compression: Compression | None = None
) -> bytes:
    """A PackedForward message around concatenated entries."""
    options = dict(options or {})
    if compression:
        body, options["compressed"] = compress(body, compression), compression
    return b"".join([b"\x93", msgpack.packb(tag), bin_head(len(body)), body, msgpack.packb(options)])


def forward(tag: str, entries: Sequence[Buffer] = (), options: Mapping[str, Any] | None = None) -> bytes:
    """A Forward-mode message of entries that are each already msgpack."""
    head = b"\x93" + msgpack.packb(tag) + array_head(len(entries))
    return b"".join([head, *entries, msgpack.packb(dict(options or {}))])


def _decode(frame: memoryview) -> Message | None:
    outer, _, _, length = read_head(frame, 0)
    if outer is Type.NIL and len(frame) == 1:
        return None
    if outer is not Type.ARRAY or not 2 <= length <= 4:
        raise ValueError("it is not an array of a tag, events and options")
    (tag_kind, _, tag_start, tag_end), (kind, head, start, end), *rest = kernel.children(frame)
    if tag_kind not in _TEXT:
        raise ValueError("its tag is not a string")
    tag, items = decode_tag(frame[tag_start:tag_end]), [frame[at:to] for _, at, _, to in rest]

    single = length == 4 or (kind != Type.BIN and _is_time(frame[head:end], items))
    if single and length == 2:
        raise ValueError("it has a time but no record")
    options, chunk = _options(items[-1]) if len(items) > single else ({}, None)
    code = options.get("fluent_signal") or 0
    signal = _SIGNALS[code] if isinstance(code, int) and 0 <= code < len(_SIGNALS) else "unknown"
    if single:
        entry = b"".join([b"\x92", frame[head:end], items[0]])
        return Message(tag, memoryview(entry), None, chunk, signal, options)
    entries, compression = frame[start:end], None
    if kind in _TEXT:  # As in Fluent Bit, the bytes overrule the option.
        named = _compression(options.get("compressed"))
        compression = compression_of(entries) or named
    return Message(tag, entries, compression, chunk, signal, options)


def _is_time(events: memoryview, after: list[memoryview]) -> bool:
    """Whether what follows the tag is a single event's time."""
    kind, start, _, length = read_head(events, 0)
    if kind not in (Type.STR, Type.ARRAY):
        return True
    if not after or start == len(events):
        return False
    # `[tag, "soon", record]` and `[tag, [time, metadata], record]` have the shape of the other modes.
    # Read as those, the record would be taken for options and lost.
    if kind is Type.STR:
        looks_like_time = events[start] < 0x80
    else:
        looks_like_time = length == 2 and read_head(events, start)[0] in (Type.INTEGER, Type.FLOAT, Type.EXT)
    return looks_like_time and not _PACKED_OPTIONS & _options(after[0])[0].keys()


def _compression(name: object) -> Compression | None:
    if name in (None, "text", b"text"):
        return None
    if name in ("gzip", b"gzip"):
        return "gzip"
    if name in ("zstd", b"zstd"):
        return "zstd"
    raise ValueError("its compression is none of gzip, zstd and text")


def _options(raw: memoryview) -> tuple[dict[str, Any], bytes | None]:
    """The options that have text keys, and the raw value of `chunk`."""
    kind, _, _, length = read_head(raw, 0)
    if kind is Type.NIL:
        return {}, None
    if kind is not Type.MAP:
        raise ValueError("a map was expected")
    if len(raw) > MAX_OPTIONS_SIZE or length > 2 * MAX_OPTIONS:
        raise OverflowError(f"its options pass the limit of {MAX_OPTIONS} keys or {MAX_OPTIONS_SIZE} bytes")
    options, chunk, containers = {}, None, count(1)

    def counted(container: object) -> object:
        if next(containers) > MAX_OPTION_CONTAINERS:
            raise LimitError(f"a message's options hold more than {MAX_OPTION_CONTAINERS} arrays and maps")
        return container

    pairs = iter(kernel.children(raw))
    for (key_kind, _, start, end), (value_kind, _, _, after) in zip(pairs, pairs, strict=True):
        if key_kind not in _TEXT:
            continue
        name, value = str(raw[start:end], "utf-8", "replace"), raw[end:after]
        if name == "chunk":
            chunk = None if value_kind == Type.NIL else bytes(value)
        try:
            options[name] = msgpack.unpackb(
                value, unicode_errors="replace", strict_map_key=False, object_hook=counted, list_hook=counted
            )
        except (ValueError, TypeError, OverflowError):
            continue  # well framed, but no Python value: like any option we do not know, it is ignored
    return options, chunk
