"""Lines of bytes: where they end, and their numbers."""

import mmap
import re
from bisect import bisect_right
from functools import cached_property
from typing import Any

from forwarder.errors import DataError
from forwarder.formats.csv.options import Newline

MAX_BLOCK_SIZE = 3 << 20
MAX_RECORD_SIZE = 64 << 20
_STRETCH = 32 << 10
_PATTERNS = {None: rb"\r\n?|\n", "CRLF": rb"\r\n", "LF": rb"\n(?<!\r\n)", "CR": rb"\r(?!\n)"}


class LineBreaks:
    """The line breaks that count: CRLF, a lone LF and a lone CR, or only one of them."""

    def __init__(self, recognized: Newline | None) -> None:
        self.pattern = re.compile(_PATTERNS[recognized])
        self._recognized = recognized

    def count(self, data: bytes, start: int, end: int) -> int:
        feeds = data.count(b"\n", start, end)
        if data.find(b"\r", start, end) < 0:
            return feeds if self._recognized in (None, "LF") else 0
        returns, pairs = data.count(b"\r", start, end), data.count(b"\r\n", start, end)
        counts = {"CRLF": pairs, "LF": feeds - pairs, "CR": returns - pairs}
        return counts[self._recognized] if self._recognized else sum(counts.values())

    def line_end(self, data: bytes, offset: int) -> tuple[int, int]:
        """Where the line that holds `offset` ends, and where the next begins."""
        found = self.pattern.search(data, offset)
        return found.span() if found else (len(data), len(data))

    def whole_lines(self, data: bytes | mmap.mmap, size: int) -> int:
        """How many of the first `size` bytes are lines that are complete, whatever bytes follow."""
        end = size - (data[size - 1 : size] == b"\r")
        feed = data.rfind(b"\n", 0, end)
        while (last := max(feed, data.rfind(b"\r", feed + 1, end))) >= 0:
            end = last - (last == feed and data[last - 1 : last] == b"\r")
            if self.pattern.match(data, end, size):
                return last + 1
            if last == feed:
                feed = data.rfind(b"\n", 0, end)
        return 0


class Blocks:
    """Reads whole lines, a block at a time."""

    def __init__(self, stream: Any, breaks: LineBreaks) -> None:
        self._stream = stream
        self._breaks = breaks
        # One buffer for all reads saves page faults. Only the part that is used takes memory.
        self._buffer = mmap.mmap(-1, MAX_RECORD_SIZE, flags=mmap.MAP_PRIVATE)
        self._rest = b""
        self.ended = False

    def next(self, unused: bytes = b"", wanted: int = 256 << 10) -> bytes:
        """What was left unused of the last block, and about `wanted` bytes of further lines."""
        buffer, size = self._buffer, len(unused) + len(self._rest)
        buffer[:size] = unused + self._rest
        wanted, end = min(wanted, MAX_BLOCK_SIZE), 0
        while not self.ended and end <= len(unused):
            if size == len(buffer):
                raise DataError(
                    f"a record is longer than {MAX_RECORD_SIZE >> 20} MiB; "
                    "check the charset, the decoders and line_delimiter_recognized"
                )
            count = self._stream.readinto(memoryview(buffer)[size : size + max(wanted, size)])
            size += count
            self.ended = not count
            end = self._breaks.whole_lines(buffer, size)
        end = size if self.ended else end
        self._rest = buffer[end:size]
        return buffer[:end]


class LineIndex:
    """Line numbers, from 0, to offsets and back. Only the stretches that are asked about are searched."""

    def __init__(self, data: bytes, breaks: LineBreaks) -> None:
        self._data = data
        self._breaks = breaks
        self._starts: dict[int, list[int]] = {}

    @cached_property
    def _stretches(self) -> tuple[list[int], list[int]]:
        offsets, numbers = [0], [0]
        while offsets[-1] < len(self._data):
            end = self._breaks.line_end(self._data, offsets[-1] + _STRETCH)[1]
            numbers.append(numbers[-1] + self._breaks.count(self._data, offsets[-1], end))
            offsets.append(end)
        return offsets, numbers

    def _line_starts(self, stretch: int) -> list[int]:
        if stretch not in self._starts:
            start, end = self._stretches[0][stretch : stretch + 2]
            found = self._breaks.pattern.finditer(self._data, start, end)
            self._starts[stretch] = [start, *(line_break.end() for line_break in found)]
        return self._starts[stretch]

    def number_at(self, offset: int) -> int:
        offsets, numbers = self._stretches
        stretch = bisect_right(offsets, offset, hi=len(offsets) - 1) - 1
        return numbers[stretch] + bisect_right(self._line_starts(stretch), offset) - 1

    def start_of(self, number: int) -> int:
        numbers = self._stretches[1]
        stretch = bisect_right(numbers, number, hi=len(numbers) - 1) - 1
        return self._line_starts(stretch)[number - numbers[stretch]]
