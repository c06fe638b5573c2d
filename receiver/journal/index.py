"""What a segment holds for each route, so that no reader goes through frames that are not its own."""

from dataclasses import dataclass, field
from typing import Self

from receiver.journal.frames import Frame

_FRAMES_IN_A_BLOCK, _BLOCK_SIZE = 256, 128 << 10


@dataclass(slots=True)
class Tally:
    records: int = 0
    bytes: int = 0
    """As msgpack."""
    stored: int = 0
    """In the journal's files."""

    def add(self, records: int, size: int, stored: int) -> None:
        self.records += records
        self.bytes += size
        self.stored += stored

    def __iadd__(self, other: "Tally") -> Self:
        self.add(other.records, other.bytes, other.stored)
        return self


@dataclass(slots=True)
class Block:
    """A run of frames, by positions and by offsets."""

    position: int
    end: int
    offset: int
    stop: int
    frames: int = 0
    tallies: dict[tuple[int, ...], Tally] = field(default_factory=dict)
    """By the routes that the frames are for."""

    def has(self, route: int) -> bool:
        return any(route in routes for routes in self.tallies)


class Index:
    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._ends: dict[tuple[int, ...], int] = {}
        """Of the last frame for each set of routes."""

    def add(self, frame: Frame) -> None:
        position, offset, routes = frame.position, frame.offset, frame.label.routes
        last = self.blocks[-1] if self.blocks else None
        if last is None or last.frames >= _FRAMES_IN_A_BLOCK or offset - last.offset >= _BLOCK_SIZE:
            self.blocks.append(Block(position, position, offset, offset))
        block = self.blocks[-1]
        block.end, block.stop = frame.end, offset + frame.length
        block.frames += 1
        self._ends[routes] = block.end
        if (tally := block.tallies.get(routes)) is None:
            tally = block.tallies[routes] = Tally()
        tally.add(frame.events, frame.size, frame.length)

    def needed_size(self, positions: dict[int, int]) -> int:
        """At most how many stored bytes the routes at these positions have yet to deliver."""
        if not any(is_needed(routes, end, positions) for routes, end in self._ends.items()):
            return 0
        return sum(
            tally.stored
            for block in self.blocks
            for routes, tally in block.tallies.items()
            if is_needed(routes, block.end, positions)
        )


def is_needed(routes: tuple[int, ...], end: int, positions: dict[int, int]) -> bool:
    return any(positions.get(route, end) < end for route in routes)
