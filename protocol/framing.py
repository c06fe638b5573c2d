"""Splitting one connection's bytes into messages. Each byte is looked at a fixed number of times."""

import re
from collections.abc import Iterator, Mapping
from typing import Any, Protocol

from protocol import messages
from protocol.errors import LimitError, ProtocolError, refusal
from protocol.messages import MAX_MESSAGE_SIZE, Message
from protocol.native import Buffer, kernel

MAX_JSON_SIZE = 16 << 20
"""Lower than for msgpack, because a JSON message is converted in memory."""

_NOTHING = memoryview(b"")
_JSON_SPACE = re.compile(rb"[ \t\r\n]*")


class Spool(Protocol):
    """Somewhere other than memory for one unfinished message."""

    def write(self, data: Buffer, /) -> object: ...

    def finish(self) -> Buffer:
        """All that was written, such as a view of a memory map. The framer then forgets the spool."""


class Framer:
    """Call `feed` with each read, then take what is complete from `messages` or `next_frame`.

    Both raise ProtocolError, once all that came before the fault has been taken. What they give may
    be a view of the bytes fed, and stays valid.
    """

    def __init__(self, max_size: int = MAX_MESSAGE_SIZE) -> None:
        self.max_size = max_size
        """May change between frames, such as after the handshake."""
        self.is_json = False
        self._started = False
        self._input = _NOTHING
        self._position = 0
        self._start_frame()

    def _start_frame(self) -> None:
        self._held = bytearray()
        self._spool: Spool | None = None
        self._size = 0  # of the frame so far, held or spooled
        self._owed = 0  # the rest of the payload that the last read ended in
        self._pending = 1  # values whose heads are still to come
        self._depth = self._json_state = 0

    @property
    def buffered(self) -> int:
        """Bytes in memory that are not yet part of anything returned."""
        return len(self._held) + len(self._input) - self._position

    @property
    def unfinished(self) -> int:
        """Bytes of the unfinished message, in memory or spooled. Not 0 at the end: it was cut short."""
        return self._size + len(self._input) - self._position

    @property
    def spilled(self) -> bool:
        return self._spool is not None

    @property
    def owed(self) -> int:
        """Bytes of a payload that are still to come, and that need not be looked at."""
        return self._owed

    def bypass(self, size: int) -> None:
        """Note that some of the bytes owed, but not the last, went straight into the spool."""
        self._owed -= size
        self._size += size

    def spill(self, spool: Spool) -> None:
        """Move the unfinished message to `spool`, where the rest of it will go too."""
        if self._spool is not None:
            raise RuntimeError("this message already has a spool")
        spool.write(self._held)
        self._held, self._spool = bytearray(), spool

    def feed(self, data: Buffer) -> None:
        """The data must not change afterwards, unless it is less than `owed`: the next call copies that."""
        rest = self._input[self._position :]
        self._input, self._position = memoryview(b"".join([rest, data]) if rest else data), 0

    def next_frame(self) -> memoryview | None:
        """The next whole msgpack value, such as a handshake message or an ack; None until there is one."""
        self._started = True
        try:
            frame = self._next_json() if self.is_json else self._next_msgpack()
        except ValueError as error:
            raise refusal(error, "broken message") from None
        if frame is None:  # let go of the read, of which at most a cut head is left
            self._input, self._position = memoryview(bytes(self._input[self._position :])), 0
        return frame

    def messages(self) -> Iterator[Message]:
        """The complete messages. A run of single events that want no ack comes as one message a tag."""
        if not self._started and self._input:
            self._started, self.is_json = True, self._input[0] in b"[{"
        while self._started:
            if not self.is_json and not self._size and self._spool is None:
                while usual := kernel.usual_chunk(self._input, self._position, self.max_size):
                    self._position, tag, start, end, chunk, options = usual
                    yield Message(tag, self._input[start:end], None, chunk, "logs", options)
                if self._position == len(self._input):
                    self._input, self._position = _NOTHING, 0
                    return
                yield from self._gathered()
            if (frame := self.next_frame()) is None:
                return
            if message := messages.decode(_from_json(frame) if self.is_json else frame):
                yield message

    def ack(self, chunk: bytes, extra: Mapping[str, Any] | None = None) -> bytes:
        """The reply to `Message.chunk`, in the form that this connection uses."""
        return messages.json_ack(chunk) if self.is_json else messages.ack(chunk, extra)

    def _gathered(self) -> list[Message]:
        self._position, runs = kernel.gather(self._input, self._position, self.max_size)
        return [Message(messages.decode_tag(tag), memoryview(entries)) for tag, entries in runs]

    def _next_msgpack(self) -> memoryview | None:
        available = len(self._input)
        end = self._position + self._owed
        if end < available:
            end, self._pending = kernel.scan(self._input, end, self._pending)
        self._check_size(end + self._pending, self.max_size)  # every value takes a byte or more
        self._owed = max(0, end - available)
        return self._take(min(end, available), complete=not self._owed and not self._pending)

    def _next_json(self) -> memoryview | None:
        if not self._size:
            space = _JSON_SPACE.match(self._input, self._position)
            self._position = space.end() if space else self._position
            if self._position == len(self._input):
                return None
            if self._input[self._position] != ord("["):
                raise ProtocolError("broken message: it is not a JSON array")
        end, self._depth, self._json_state = kernel.scan_json(
            self._input, self._position, self._depth, self._json_state
        )
        self._check_size(end, min(self.max_size, MAX_JSON_SIZE))
        return self._take(end, complete=not self._depth)

    def _check_size(self, end: int, limit: int) -> None:
        if (size := self._size + end - self._position) > limit:
            raise LimitError(f"a message of {size} bytes or more passes the limit of {limit} bytes")

    def _take(self, end: int, complete: bool) -> memoryview | None:
        piece, self._position = self._input[self._position : end], end
        if complete and not self._size and self._spool is None:
            self._pending = 1
            return piece
        self._size += len(piece)
        if self._spool is None:
            self._held += piece
        elif piece:
            self._spool.write(piece)
        if not complete:
            return None
        frame = memoryview(self._held if self._spool is None else self._spool.finish())
        self._start_frame()
        return frame


def _from_json(frame: memoryview) -> Buffer:
    try:
        return kernel.from_json(frame)
    except (ValueError, OverflowError) as error:
        raise refusal(error, "broken message") from None
