"""Forward bytes built and read with the msgpack library, which shares no code with ours."""

import struct
from array import array
from itertools import accumulate, pairwise

import msgpack

from protocol import entries
from protocol.framing import Framer

ARRIVED = 42


def event_time(seconds, nanoseconds=0):
    return msgpack.ExtType(0, struct.pack(">II", seconds, nanoseconds))


def packed(*values):
    return b"".join(map(msgpack.packb, values))


def pairs(*items):
    """A map from keys and values in turn, which may repeat."""
    return msgpack.Packer().pack_map_header(len(items) // 2) + packed(*items)


def column(values):
    return array("i", accumulate(map(len, values), initial=0)).tobytes(), b"".join(values)


def slots(offsets, data):
    return [bytes(data[start:end]) for start, end in pairwise(array("i", bytes(offsets)))]


class Receiver:
    """What a connection makes of a stream that arrives `step` bytes at a time."""

    def __init__(self, max_size=1 << 20):
        self.framer = Framer(max_size)
        self.messages, self.events, self.bad, self.acks = [], [], [], []

    def read(self, stream, step=None):
        for start in range(0, len(stream), step or len(stream)):
            self.framer.feed(stream[start : start + (step or len(stream))])
            for message in self.framer.messages():
                self._take(message)
        return self

    def _take(self, message):
        self.messages.append(message)
        if message.signal == "logs":
            for part in entries.split(b"".join(message.pieces(self.framer.max_size)), ARRIVED):
                records = map(msgpack.unpackb, slots(part.offsets, part.records))
                times = array("q", bytes(part.times))
                self.events += [(message.tag, *event) for event in zip(times, records, strict=True)]
                self.bad += part.bad
        if message.chunk is not None:
            self.acks.append(self.framer.ack(message.chunk))
