"""The `decoder` target: whatever a peer sends, only ProtocolError comes out, however the bytes are cut.

An input is the size of the reads, a byte for the size limit, and the stream.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import msgpack

from forwarder import kernel
from protocol import entries, messages
from protocol.errors import ProtocolError
from protocol.framing import Framer
from protocol.handshake import ClientHandshake, ServerHandshake
from protocol.native import kernel as framing

WIRE = Path(__file__).parents[2] / "tests" / "data" / "wire"


class _Spool(bytearray):
    write = bytearray.extend

    def finish(self) -> bytes:
        return bytes(self)


def _receive(stream: bytes, step: int, max_size: int) -> tuple[dict[str, bytes], list[bytes], bool]:
    """Each tag's entries, the acks, and whether the stream was taken whole."""
    framer, acks = Framer(max_size), []
    received: dict[str, bytes] = {}
    try:
        for start in range(0, len(stream), step):
            framer.feed(stream[start : start + step])
            for message in framer.messages():
                body = b"".join(message.pieces(1 << 16))
                received[message.tag] = received.get(message.tag, b"") + body
                parts = list(entries.split(body, 0, max_count=3))
                assert entries.check(body)[0] == sum(len(part.times) // 8 + len(part.bad) for part in parts)
                for part in parts:
                    _print(part)
                if message.chunk is not None:
                    acks.append(framer.ack(message.chunk))
            if framer.buffered > 64 and not framer.spilled:
                framer.spill(_Spool())
    except ProtocolError:
        return {}, acks, False
    # Tags that differ only in invalid bytes become one, and their order then depends on the reads.
    return {tag: body for tag, body in received.items() if "\ufffd" not in tag}, acks, not framer.unfinished


def compare_usual_chunk(stream: bytes) -> bool:
    """Whether the short cut takes it. It must then give just what the whole decoder does."""
    if usual := framing.usual_chunk(stream, 0, 1 << 20):
        end, tag, start, stop, chunk, options = usual
        expected = messages.Message(tag, memoryview(stream[start:stop]), None, chunk, "logs", options)
        assert messages.decode(stream[:end]) == expected
    return usual is not None


def _print(part: entries.Slice) -> None:
    """Every record that the decoder lets in can be written as JSON."""
    for line in bytes(kernel.to_json(part.offsets, part.records, True)[1]).splitlines():
        assert isinstance(json.loads(line.decode()), dict)


def _shake_hands(frame: bytes) -> None:
    server = ServerHandshake(
        "example-key",
        [("shipper", "example-password")],
        nonce=bytes(range(240, 256)),
        auth_salt=bytes(range(200, 216)),
    )
    client = ClientHandshake("example-key", salt="salt")
    for read in (server.answer, client.ping, client.verify, messages.decode_ack, messages.decode):
        with suppress(ProtocolError):
            read(frame)


def test(data: bytes) -> None:
    if len(data) > 2:
        step, max_size, stream = data[0] + 1, 1 + 16 * data[1], data[2:]
        assert _receive(stream, step, max_size) == _receive(stream, len(stream), max_size)
        _shake_hands(stream)
        compare_usual_chunk(stream)


def seeds() -> Iterator[bytes]:
    entry = msgpack.packb([1, {"a": 1}])
    streams = [
        *(path.read_bytes() for path in sorted(WIRE.glob("*.bin"))),
        *(
            bytes.fromhex(json.loads(path.read_text())[f"{name}_hex"])
            for path in sorted(WIRE.glob("*.handshake.json"))
            for name in ("helo", "ping", "pong")
        ),
        messages.packed_forward("t", entry * 3, {"chunk": "id"}, "zstd"),
        messages.packed_forward("t", b"opaque", {"fluent_signal": 1}),
        messages.forward("t", [], {"chunk": "id", "fanout": {"version": 1}}),
        messages.packed_forward("t", entry, {"size": 1, "compressed": "text", "chunk": "id"}),
        messages.forward("t", [entry, entry], {"chunk": "id", "fluent_signal": 0}),
        messages.ack(b"\xa2id"),
        b'["t", [[1.5, {"a": 1}]], {"chunk": "id"}]',
    ]
    return (b"\x20\xff" + stream for stream in streams)
