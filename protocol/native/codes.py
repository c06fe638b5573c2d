"""Types and numbers that the kernel and its callers agree on. `c/kernel.h` repeats the numbers."""

from enum import IntEnum
from typing import TypeAlias

Buffer: TypeAlias = bytes | bytearray | memoryview

Column: TypeAlias = tuple[Buffer, Buffer]
"""Arrow's binary layout: int32 offsets, and data. An empty slot stands for no value."""

MAX_DEPTH = 128
"""Levels of arrays and maps in an entry or a JSON text."""
MAX_PRINTED_DEPTH = 2 * MAX_DEPTH
"""A filter may put a JSON text inside a record."""
MAX_TAG_SIZE = 1024
MAX_GATHERED_TAGS = 256
TIME_END = 0xFFFFFFFE
"""Event times are below this many seconds; from here on they are Fluent Bit's group markers."""


class Kind(IntEnum):
    """What a record holds under a key."""

    ABSENT = 0
    NIL = 1
    BOOLEAN = 2
    INTEGER = 3
    FLOAT = 4
    STRING = 5
    """A str, or a bin that is valid UTF-8: Fluentd sends the lines that it tails as bin."""
    BINARY = 6
    CONTAINER = 7
    OTHER = 8
    """An ext, or an integer above the int64 range."""


class Fault(IntEnum):
    """Why an entry is no event."""

    SHAPE = 1
    TIME = 2
    RECORD = 3


class Cell(IntEnum):
    """How `pack` reads a column. The first four have fixed widths; the rest have offsets."""

    BOOLEAN = 0
    INT64 = 1
    UINT64 = 2
    DOUBLE = 3
    STRING = 4
    BINARY = 5
    JSON = 6
    RAW = 7
    ARRAY = 8
    """The msgpack of the items, with no head."""
    MAP = 9


Field: TypeAlias = tuple[bytes, int, Buffer, Buffer, Buffer]
"""Bytes to put before each value, a Cell, a byte a row (0 for null; empty if none is), offsets, data."""
