"""Seeded msgpack values in every encoding that a peer may choose, and damage to them."""

import math
import struct
from random import Random

import msgpack

NAMES = [b"a", b"b", b"ab", b"", b"7", b"null", b"NaN", "é".encode(), "\ufffd".encode(), b"k" * 65]
CHARACTERS = 'abc xyz"\\/\n\t\b\f\r\0\x1f\x7f\x80é\u07ff\u0800日\ud7ff\ue000\uffff😀\U0010ffff'
INVALID = [
    b"\xff",
    b"\x80",
    b"\xc0\x80",
    b"\xe6\x97",
    b"\xe0\x9f\x80",
    b"\xed\xa0\x80",
    b"\xf0\x9f\x98",
    b"\xf4\x90",
]


class Generator(Random):
    def many(self, make, most=4):
        return [make() for _ in range(self.randint(0, most))]

    def integer(self):
        edge = self.choice([2 ** self.choice([0, 5, 7, 8, 15, 16, 31, 32, 63, 64]), 10 ** self.randrange(20)])
        number = self.choice([edge + self.randint(-1, 1), self.randrange(edge)]) * self.choice([1, -1])
        return max(-(2**63), min(number, 2**64 - 1))

    def real(self):
        return self.choice(
            [
                struct.unpack("d", self.randbytes(8))[0],
                self.uniform(-1, 1) * 10 ** self.randint(-13, 18),
                round(self.uniform(0, 1000), self.randrange(5)),
                self.getrandbits(53) / 2 ** self.randrange(8),
                self.choice([0.0, -0.0, math.inf, -math.inf, math.nan, 1e16, 1e15, 1e-4, 1e-5]),
            ]
        )

    def text(self):
        alphabet = self.choice([CHARACTERS, "plain" * 30 + CHARACTERS, "plain"])
        return "".join(self.choices(alphabet, k=self.choice([0, 1, 5, 15, 16, 17, 31, 32, 70, 260])))

    def damaged_text(self):
        return b"".join(self.choice([self.text().encode(), *INVALID]) for _ in range(3))

    def plain(self, depth=0):
        """A Python value that JSON can hold, but for NaN and the infinities."""
        makers = [self.integer, self.real, self.text, lambda: self.choice([None, True, False])]
        if depth < 2:
            most = self.choice([2, 2, 2, 20])
            makers.append(lambda: self.many(lambda: self.plain(depth + 1), most))
            makers.append(lambda: dict(self.many(lambda: (self.text(), self.plain(depth + 1)), most)))
        return self.choice(makers)()

    def _head(self, size, fixed, fixed_limit, codes):
        forms = [bytes([code]) + size.to_bytes(width) for width, code in codes.items() if size < 256**width]
        return self.choice(forms + ([bytes([fixed + size])] * 6 if size < fixed_limit else []))

    def string(self, raw):
        codes = self.choice([{1: 0xD9, 2: 0xDA, 4: 0xDB}, {1: 0xC4, 2: 0xC5, 4: 0xC6}])
        return self._head(len(raw), 0xA0, 32, codes) + raw

    def array(self, items):
        return self._head(len(items), 0x90, 16, {2: 0xDC, 4: 0xDD}) + b"".join(items)

    def ext(self):
        body = self.randbytes(self.choice([0, 1, 2, 3, 4, 8, 16]))
        wide = self._head(len(body), 0, 0, {1: 0xC7, 2: 0xC8, 4: 0xC9}) + self.randbytes(1) + body
        return self.choice([wide, msgpack.packb(msgpack.ExtType(0, body))])

    def number(self):
        code, width = self.choice([(0xCA, 4), (0xCB, 8), *((0xCC + n, 1 << n % 4) for n in range(8))])
        return bytes([code]) + self.randbytes(width)

    def value(self, depth=0):
        makers = [self.ext, self.number, lambda: self.string(self.damaged_text())]
        makers += [lambda: msgpack.packb(self.plain(2))] * 3
        if depth < 2:
            makers += [
                lambda: self.record(depth + 1),
                lambda: self.array(self.many(lambda: self.value(depth + 1))),
            ]
        return self.choice(makers)()

    def name(self):
        return self.choice(NAMES)

    def key(self):
        odd = self.choice([b"\7", b"\xc0", b"\xa1\xff", msgpack.packb(math.nan), self.value(2), b"\x91\1"])
        return odd if self.random() < 0.2 else self.string(self.name())

    def record(self, depth=0):
        items = self.many(lambda: self.key() + self.value(depth), 4 if depth else self.choice([3, 3, 18]))
        return self._head(len(items), 0x80, 16, {2: 0xDE, 4: 0xDF}) + b"".join(items)

    def time(self):
        seconds = self.choice([0, 1700000000, 0xFFFFFFFD, 0xFFFFFFFE, 0xFFFFFFFF])
        exact = msgpack.ExtType(0, struct.pack(">II", seconds, self.choice([0, 5, 10**9 - 1, 10**9])))
        time = self.choice([seconds, seconds + self.random(), seconds + 0.9999996, exact, None])
        return self.value() if self.random() < 0.1 else msgpack.packb(self.choice([time, time, [time, {}]]))

    def entry(self):
        return self.value() if self.random() < 0.1 else self.array([self.time(), self.record(1)])

    def single(self):
        options = [
            {},
            None,
            {"size": 1, "metadata": {}},
            {"fluent_signal": self.randrange(2)},
            {"chunk": "c"},
            {1: 2},
        ]
        extra = self.many(lambda: msgpack.packb(self.choice(options)), 1)
        return self.array([self.key(), self.time(), self.record(1), *extra])

    def damaged(self, data, chance=0.1):
        if not data or self.random() > chance:
            return data
        at = self.randrange(len(data))
        return data[:at] + self.choice(
            [b"", self.randbytes(1) + data[at + 1 :], data[at + 1 :], data[at:] + b"\1"]
        )
