"""Concatenated `[time, record]` entries, as every mode comes down to.

Each entry takes the next index, whether it is an event or bad; a group marker takes none.
"""

from bisect import bisect_right
from collections.abc import Iterator, Sequence
from itertools import accumulate
from typing import NamedTuple

from protocol.errors import refusal
from protocol.native import Buffer, kernel
from protocol.native.codes import Column, Fault

SLICE_COUNT = 1 << 15
SLICE_SIZE = 2 << 20

_REASONS: dict[int, str] = {
    Fault.SHAPE: "the entry is not a pair of a time and a record",
    Fault.TIME: "the time is not an EventTime or a number of seconds between 1970 and 2106",
    Fault.RECORD: "the record is not a map",
}


class Chunk(NamedTuple):
    entries: Buffer
    tag: bytes
    arrived_ns: int
    """It stands in for a time of nil or 0."""
    first_index: int


class BadEntry(NamedTuple):
    position: int
    """The index that it took."""
    raw: bytes
    reason: str


class Slice(NamedTuple):
    """Events in Arrow's layouts, and the bad entries that stood among them."""

    times: Buffer
    """int64 nanoseconds."""
    indexes: Buffer
    """int64."""
    offsets: Buffer
    """int32 offsets into `records`."""
    records: Buffer
    bad: list[BadEntry]
    tags: Column


def check(entries: Buffer) -> tuple[int, bool]:
    """How many indexes the entries take, and whether all their times are whole seconds.

    Raises ProtocolError for broken framing, and LimitError for nesting past 128 levels.
    """
    return check_and_pack(entries, False)[:2]


def check_and_pack(entries: Buffer, packs: bool) -> tuple[int, bool, Buffer]:
    """With `packs` also an LZ4 block, if records repeat their metadata, which the same walk finds."""
    try:
        return kernel.check(entries, packs)
    except (ValueError, OverflowError) as error:
        raise refusal(error, "broken entries") from None


def split(
    entries: Buffer,
    arrived_ns: int,
    first_index: int = 0,
    *,
    max_count: int = SLICE_COUNT,
    max_size: int = SLICE_SIZE,
) -> Iterator[Slice]:
    """As `split_chunks`, for one with no tag."""
    return split_chunks(
        [Chunk(memoryview(entries).cast("B"), b"", arrived_ns, first_index)], max_count, max_size
    )


def split_chunks(
    chunks: Sequence[Chunk], max_count: int = SLICE_COUNT, max_size: int = SLICE_SIZE
) -> Iterator[Slice]:
    """Slices that end with the entry that reaches either bound."""
    starts = list(accumulate((len(chunk.entries) for chunk in chunks), initial=0))
    position = index = 0
    while position < starts[-1]:
        try:
            position, index, tags, times, indexes, records, faults = kernel.split(
                chunks, position, index, max(1, max_count), max(1, max_size)
            )
        except (ValueError, OverflowError) as error:
            raise refusal(error, "broken entries") from None
        bad = []
        for at, start, end, fault in faults:
            place = bisect_right(starts, start) - 1
            raw = chunks[place].entries[start - starts[place] : end - starts[place]]
            bad.append(BadEntry(at, bytes(raw), _REASONS[fault]))
        yield Slice(times, indexes, *records, bad, tags)
