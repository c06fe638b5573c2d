"""Finding messages in a stream, and events in entries."""

import re
import struct
from array import array
from bisect import bisect_right
from enum import Enum, auto
from itertools import accumulate

from protocol.native.codes import MAX_GATHERED_TAGS, MAX_TAG_SIZE, TIME_END, Buffer, Column, Fault
from protocol.native.heads import Truncated, Type, read_head
from tests.kernel.twin.values import TEXT, check_depth, column, number, parts, payload, skip, type_of

_SECOND = 10**9
_MAX_PENDING = 2**60
_JSON_MARK = re.compile(rb'[][{}"\\]')
_OUTSIDE, _IN_STRING, _ESCAPED = range(3)


class _Time(Enum):
    NONE = auto()
    MARKER = auto()
    BAD = auto()


def _within(data: Buffer, position: int) -> None:
    if not 0 <= position <= len(data):
        raise ValueError("the position is outside the data")


def scan(data: Buffer, position: int, pending: int) -> tuple[int, int]:
    """Pass over `pending` values as far as the data goes; returns the new position and count.

    The position is past the data inside a payload, and short of it at a head that is cut.
    """
    _within(data, position)
    while 0 < pending < _MAX_PENDING:
        try:
            _, _, position, children = read_head(data, position)
        except Truncated:
            break
        pending += children - 1
    return position, pending


def children(data: Buffer) -> list[tuple[int, int, int, int]]:
    if skip(data, 0) != len(data):
        raise ValueError("bytes follow a msgpack value")
    _, _, position, count = read_head(data, 0)
    found = []
    for _ in range(count):
        kind, start, _, _ = read_head(data, position)
        found.append((kind, position, start, position := skip(data, position)))
    return found


def scan_json(data: Buffer, position: int, depth: int, state: int) -> tuple[int, int, int]:
    """Go on to where the depth of brackets returns to 0, or to the end. `state` starts as 0."""
    _within(data, position)
    while position < len(data):
        if state == _ESCAPED:
            position, state = position + 1, _IN_STRING
            continue
        if not (mark := _JSON_MARK.search(data, position)):
            break
        position, byte = mark.end(), data[mark.start()]
        if state == _IN_STRING:
            state = {ord('"'): _OUTSIDE, ord("\\"): _ESCAPED}.get(byte, state)
        elif byte == ord('"'):
            state = _IN_STRING
        elif byte in b"[{":
            depth += 1
        elif byte in b"]}":
            depth -= 1
            if depth <= 0:
                return position, 0, state
    return len(data), depth, state


def gather(data: Buffer, position: int, max_size: int) -> tuple[int, list[tuple[bytes, Buffer]]]:
    """Turn a run of whole Message-mode messages that ask for nothing into entries, by tag.

    It stops, without raising, before anything else.
    """
    _within(data, position)
    entries: dict[bytes, bytearray] = {}
    while data[position : position + 1] in (b"\x93", b"\x94"):
        try:
            if read_head(data, skip(data, position + 1))[0] in (*TEXT, Type.ARRAY):
                break
            end = skip(data, position)
            check_depth(data, position)
        except (ValueError, OverflowError):
            break
        tag, time, record, *options = parts(bytes(data[position:end]))
        if end - position > max_size or type_of(tag) not in TEXT or not all(map(_asks_nothing, options)):
            break
        tag = payload(tag)
        if len(tag) > MAX_TAG_SIZE or (tag not in entries and len(entries) == MAX_GATHERED_TAGS):
            break
        entries.setdefault(tag, bytearray()).extend(b"\x92" + time + record)
        position = end
    return position, list(entries.items())


def _asks_nothing(options: bytes) -> bool:
    if type_of(options) is not Type.MAP:
        return type_of(options) is Type.NIL
    items = parts(options)
    return all(
        type_of(key) in TEXT
        and (payload(key) in (b"size", b"metadata") or (payload(key) == b"fluent_signal" and value == b"\0"))
        for key, value in zip(items[::2], items[1::2], strict=True)
    )


def _time(value: bytes) -> int | _Time:
    if type_of(value) is Type.ARRAY:  # Fluent Bit's [time, metadata]
        if len(items := parts(value)) != 2:
            return _Time.BAD
        value = items[0]
    kind = type_of(value)
    if kind is Type.NIL or (kind is Type.INTEGER and number(value) == 0):
        return _Time.NONE
    if kind is Type.EXT and len(payload(value)) == 9 and payload(value)[0] == 0:
        seconds, nanoseconds = struct.unpack(">xII", payload(value))
        if seconds >= TIME_END:
            return _Time.BAD if nanoseconds else _Time.MARKER
        return int(seconds * _SECOND + nanoseconds) if nanoseconds < _SECOND else _Time.BAD
    if kind in (Type.INTEGER, Type.FLOAT) and 0 <= (time := number(value)) < TIME_END:
        # A double holds today's times to a quarter of a microsecond: finer digits are noise.
        microseconds = int(time) * 10**6 + int((time - int(time)) * 1e6 + 0.5)
        return microseconds * 1000 if microseconds < TIME_END * 10**6 else _Time.BAD
    return _Time.BAD


def _entry(data: Buffer, position: int) -> tuple[int, Fault | None, int | _Time, bytes]:
    end = skip(data, position)
    check_depth(data, position)
    kind, _, _, children = read_head(data, position)
    if kind is not Type.ARRAY or children != 2:
        return end, Fault.SHAPE, _Time.BAD, b""
    raw_time, record = parts(bytes(data[position:end]))
    time = _time(raw_time)
    fault = Fault.TIME if time is _Time.BAD else Fault.RECORD if type_of(record) is not Type.MAP else None
    return end, fault, time, record


def check(data: Buffer) -> tuple[int, bool]:
    """The number of entries other than group markers, and whether no time has a fraction."""
    position, count, whole_seconds = 0, 0, True
    while position < len(data):
        position, _, time, _ = _entry(data, position)
        count += time is not _Time.MARKER
        if isinstance(time, int) and time % _SECOND:
            whole_seconds = False
    return count, whole_seconds


def split(
    chunks: list[tuple[Buffer, bytes, int, int]], position: int, index: int, max_count: int, max_size: int
) -> tuple[int, int, Column, Buffer, Buffer, Column, list[tuple[int, int, int, int]]]:
    data = b"".join(chunk[0] for chunk in chunks)
    bounds = list(accumulate((len(chunk[0]) for chunk in chunks), initial=0))
    _within(data, position)
    tags, times, indexes, records, bad = [], array("q"), array("q"), [], []
    first_position = position
    while position < len(data) and len(tags) + len(bad) < max_count and position - first_position < max_size:
        start, place = position, bisect_right(bounds, position) - 1
        _, tag, arrived_ns, first_index = chunks[place]
        index = first_index if start == bounds[place] else index
        position, fault, time, record = _entry(data[: bounds[place + 1]], start)
        if time is _Time.MARKER:
            continue
        if fault:
            bad.append((index, start, position, int(fault)))
        else:
            tags.append(tag)
            times.append(time if isinstance(time, int) else arrived_ns)
            indexes.append(index)
            records.append(record)
        index += 1
    return position, index, column(tags), times.tobytes(), indexes.tobytes(), column(records), bad
