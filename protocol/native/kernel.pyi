"""The functions of `c/`. They raise ValueError for malformed input and OverflowError past a limit."""

from collections.abc import Sequence
from typing import Any

from protocol.native.codes import Buffer, Column

def scan(data: Buffer, position: int, pending: int, /) -> tuple[int, int]:
    """Pass over `pending` values as far as the data goes; returns the new position and count.

    The position is past the data inside a payload, and short of it at a head that is cut.
    """

def children(value: Buffer, /) -> list[tuple[int, int, int, int]]:
    """Of each key and member of one whole value: its Type, where its head starts and ends, and its end."""

def scan_json(data: Buffer, position: int, depth: int, state: int, /) -> tuple[int, int, int]:
    """Go on to where the depth of brackets returns to 0, or to the end. `state` starts as 0."""

def gather(data: Buffer, position: int, max_size: int, /) -> tuple[int, list[tuple[bytes, Buffer]]]:
    """Turn a run of whole Message-mode messages that ask for nothing into entries, by tag.

    It stops, without raising, before anything else.
    """

def usual_chunk(
    data: Buffer, position: int, max_size: int, /
) -> tuple[int, str, int, int, bytes | None, dict[str, Any]] | None:
    """One whole, uncompressed chunk with only the options that agents give; None for anything else.

    Returns its end, its tag, where its entries start and end, its raw id, and its options.
    """

def check(data: Buffer, packs: bool, /) -> tuple[int, bool, Buffer]:
    """The number of entries other than group markers, and whether no time has a fraction.

    With `packs`, the last is the data as an LZ4 block. It is empty if no record repeats a map or an array.
    """

def split(
    chunks: Sequence[tuple[Buffer, bytes, int, int]],
    position: int,
    index: int,
    max_count: int,
    max_size: int,
    /,
) -> tuple[int, int, Column, Buffer, Buffer, Column, list[tuple[int, int, int, int]]]:
    """Read entries until either bound is reached. Positions run on through the chunks, which no entry spans.

    A chunk is its entries, their tag, their arrival and their first index. Returns the next position and
    index; the events' tags, int64 times, int64 indexes and records; and for each bad entry its index, start,
    end and Fault.
    """

def from_json(text: Buffer, /) -> Buffer:
    """Duplicate keys and invalid UTF-8 are kept. A number that msgpack cannot hold becomes its text."""

def trim() -> None:
    """Give back the large blocks that both kernels keep for their next outputs."""
