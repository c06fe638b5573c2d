"""The `kernel` target: a call of the C must end as the same call of its twin does.

An input is a function's number, four bytes that choose its small arguments, and pieces cut at SEPARATOR.
"""

import struct
from array import array
from collections.abc import Callable, Iterator
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import msgpack
import pyarrow as pa

from forwarder import kernel as loops
from forwarder.kernel.codes import DIGITS_MARK, Buffer, Cell, Column
from protocol.native import kernel as framing
from tests.kernel import twin

SEPARATOR = b"\xc1|"
_DIALECTS = [
    (b",", b'"', b""),
    (b",", b'"', b"\\"),
    (b",", b"", b""),
    (b" ", b"'", b'"'),
    (b", ", b'"', b"\\"),
    (b"||", b'"', b""),
    ("、".encode(), "þ".encode(), "é".encode()),
    (b",", b'"', b","),
]


def _lift(offsets: Buffer, data: Buffer, name: bytes) -> tuple[Buffer, Column]:
    values = loops.read(offsets, data, True, _tree(name, 0), [0], b"")
    return loops.kinds(*values), values


def _put(offsets: Buffer, data: Buffer, name: bytes, value_offsets: Buffer, values: Buffer) -> Column:
    loops.numbers(value_offsets, values)  # It refuses the mark of a removal.
    if len(value_offsets) != len(offsets):
        raise ValueError("one value would serve all rows")
    return loops.rewrite(offsets, data, True, _tree(name, 0), [value_offsets, values], b"")[1]


def _select(offsets: Buffer, data: Buffer, names: list[bytes], keep: bool) -> Column:
    names = names or [b"with no names, a rewrite would not look inside the records"]
    stays, goes = [-1, -1, 0, None, {}], [0, -1, 0, None, {}]
    tree = [-1, -1, int(keep), goes if keep else None, dict.fromkeys(names, stays if keep else goes)]
    return loops.rewrite(offsets, data, True, msgpack.packb(tree), as_column([b"\xc1"], 0), b"")[1]


def _check(data: Buffer) -> tuple[int, bool]:
    count, whole_seconds, block = framing.check(data, True)
    assert framing.check(data, False) == (count, whole_seconds, b"")
    assert not block or pa.decompress(block, len(data), "lz4_raw", asbytes=True) == data
    return count, whole_seconds


def _tree(name: bytes, slot: int) -> bytes:
    return msgpack.packb([-1, -1, 0, None, {name: [slot, -1, 0, None, {}]}])


# The twin knows `read` and `rewrite` by what they do to top-level keys.
kernel = SimpleNamespace(**(vars(framing) | vars(loops)), lift=_lift, put=_put, select=_select)
kernel.check = _check


def _isolated(data: bytes) -> memoryview:
    """A copy in an allocation of exactly its size, so that the sanitizer sees a read one byte too far."""
    view = memoryview(array("B", [0]) * len(data))
    view[:] = data
    return view


def as_column(pieces: list[bytes], skew: int) -> tuple[memoryview, memoryview]:
    """With a `skew` from 224 on, the offsets are damaged."""
    offsets = list(accumulate(map(len, pieces), initial=0))
    if 224 <= skew < 248:
        offsets[skew % len(offsets)] += (-1, 1, -(2**31), 2**30, 7, -7)[(skew - 224) // 4]
    packed = array("i", offsets).tobytes()
    return _isolated(packed[: 247 - skew] if skew >= 248 else packed), _isolated(b"".join(pieces))


def _pack(pieces: list[bytes], a: int, b: int, c: int, d: int) -> tuple[Any, ...]:
    cell, rows = b % 11, len(pieces)
    offsets, data = as_column(pieces, a)
    if cell < 4 and a < 224:
        width = 8 if cell else 1
        data = _isolated(b"".join(piece[:width].ljust(width, b"\0") for piece in pieces))
    valid = _isolated(bytes(c >> row % 8 & 1 for row in range(rows + (c == 255))) if c else b"")
    return rows - (d == 255) * 2, b"\x81" * (d & 1), [(b"\xa1k", cell, valid, offsets, data)] * (d // 2 % 3)


def _to_csv(pieces: list[bytes], a: int, b: int, c: int, d: int) -> tuple[Any, ...]:
    rows, _, fields = _pack(pieces, a, b, c, d)
    return rows, fields, (b',"', b"\t'", b"aa", b",")[b // 64], b"\r\n"[d & 1 :], pieces[0][: b // 11 % 3]


def _from_csv(pieces: list[bytes], a: int, b: int, c: int, d: int) -> tuple[Any, ...]:
    cells = bytes((Cell.STRING, Cell.INT64, Cell.DOUBLE, Cell.STRING)[a >> 2 * at & 3] for at in range(b % 5))
    delimiter, quote, escape = _DIALECTS[b // 32]
    breaks = (b"", b"\n", b"\r", b"\r\n")
    marks = [delimiter, quote, escape, b"#a"[: b // 5 % 3], breaks[c // 4 % 4], breaks[c // 16 % 4]]
    limit, trims = (1, 3, 20, 1000)[c // 64], d % 4 == 1
    settings = limit, 4 * limit + 20, trims, d % 4 == 2, d >> 2 & 1, d >> 3 & 1
    null = (None, b"", b"N", b"1")[c % 4]
    return _one(pieces), cells + b"\xff" * (a == 255), marks, null, settings, d >> 4 & 1, (d >> 5) ** 3


def _join_json(pieces: list[bytes], a: int, b: int, c: int, d: int) -> tuple[Any, ...]:
    rows, ending, fields = _pack(pieces, a, b, c, d)
    return rows, fields, ending


def _times(pieces: list[bytes], extra: int) -> memoryview:
    return _isolated(b"".join(piece[:8].ljust(8, b"\0") for piece in pieces) + bytes(extra == 255))


def _name(piece: bytes) -> bytes:
    return piece.decode(errors="replace").encode()


def _chunks(pieces: list[bytes], first: int) -> list[tuple[memoryview, bytes, int, int]]:
    return [(_isolated(piece), piece[:3], first * 10**9 + n, first + 9 * n) for n, piece in enumerate(pieces)]


def _one(pieces: list[bytes]) -> memoryview:
    return _isolated(b"".join(pieces))


_ARGUMENTS: dict[str, Callable[[list[bytes], int, int, int, int], tuple[Any, ...]]] = {
    "scan": lambda p, a, b, c, d: (_one(p), a - 1, (b - 1) << c % 53),
    "scan_json": lambda p, a, b, c, d: (_one(p), a - 1, b - 1, c % 4),
    "gather": lambda p, a, b, c, d: (_one(p), a - 1, (b - 1) << c % 16),
    "check": lambda p, a, b, c, d: (_one(p),),
    "split": lambda p, a, b, c, d: (_chunks(p, b), a - 1, b, c - 1, (d - 1) * 16),
    "children": lambda p, a, b, c, d: (_one(p),),
    "lift": lambda p, a, b, c, d: (*as_column(p[1:], a), _name(p[0])),
    "numbers": lambda p, a, b, c, d: as_column(p, a),
    "keys": lambda p, a, b, c, d: as_column(p, a),
    "select": lambda p, a, b, c, d: (*as_column(p[1:], a), _name(p[0]).split(b","), bool(b & 1)),
    "rename": lambda p, a, b, c, d: (
        *as_column(p[1:], a),
        _name(p[0]).split(b",")[::2],
        _name(p[0]).split(b",")[1::2],
    ),
    "put": lambda p, a, b, c, d: (*as_column(p[1::2], a), _name(p[0]), *as_column(p[2::2], b)),
    "to_json": lambda p, a, b, c, d: (*as_column(p, a), bool(b & 1)),
    "to_text": lambda p, a, b, c, d: as_column(p, a),
    "pack": _pack,
    "to_entries": lambda p, a, b, c, d: (*as_column(p, a), _times(p, b)),
    "from_json": lambda p, a, b, c, d: (_one(p),),
    "from_csv": _from_csv,
    "to_csv": _to_csv,
    "join_json": _join_json,
}
FUNCTIONS = list(_ARGUMENTS)


def _outcome(module: Any, name: str, arguments: tuple[Any, ...]) -> object:
    try:
        return getattr(module, name)(*arguments)
    except (ValueError, OverflowError) as error:
        # JSON that is both malformed and too deep may be refused for either reason.
        return (
            "too large"
            if isinstance(error, OverflowError) and name not in ("from_json", "pack")
            else "refused"
        )


def compare(name: str, *arguments: Any) -> bool:
    """Whether both took the arguments. Raises AssertionError if they differ."""
    found, expected = _outcome(kernel, name, arguments), _outcome(twin, name, arguments)
    assert found == expected, f"{name} differs from its twin"
    return not isinstance(found, str)


def test(data: bytes) -> None:
    if len(data) >= 5 and DIGITS_MARK not in data.replace(SEPARATOR, b""):
        name = FUNCTIONS[data[0] % len(FUNCTIONS)]
        compare(name, *_ARGUMENTS[name](data[5:].split(SEPARATOR), *data[1:5]))


def seeds() -> Iterator[bytes]:
    time = msgpack.ExtType(0, struct.pack(">II", 1700000000, 5))
    record = msgpack.packb(
        {"a": 'é"\n日本😀', "é": [1, -200, 2**63, 0.1, 1e-20, None, True], 7: b"\xff", "b": {"t": time}}
    )
    times: list[object] = [time, 1, 1.5, [time, {}], None, "soon"]
    entries = [b"\x92" + msgpack.packb(when) + record for when in times]
    single = b"\xa1t" + msgpack.packb(time) + record
    kinds: list[object] = [None, True, 2**63, 0.5, b"bin", time, []]
    samples = [
        [record, record],
        [b"a", record, b"\x01"],
        *([b"a", msgpack.packb({"a": value})] for value in kinds),
        ["a,b,é,7".encode(), record],
        [b"\xde\0\x11" + b"\xa1a\x01" * 17],
        [msgpack.packb(number) for number in (1, -1, 2**40, 0.3, 1e300, "text")],
        entries,
        [msgpack.packb([1, {"n": n, "pod": {"name": "p" * 300}, "ids": [7] * 40}]) for n in range(3)],
        [b"\x93" + single, b"\x94" + single + msgpack.packb({"size": 1, "fluent_signal": 0})],
        [b"\x93" + msgpack.packb(str(tag)) + b"\0\x80" for tag in range(258)],
        [rb'{"a": [1, -2.5e3, 1e999, 18446744073709551616, true, false, null], "\ud83d\ude00\n\u00e9": {}}'],
        *([b"\x91" * depth + b"\x90"] for depth in (127, 255)),
        [b"[" * 128 + b"]" * 128],
        [b'1\r\n-2.5\n"a,""b\\"\\\\"\r\n9223372036854775807\n\n1,"2"\n', "\ufeffé".encode(), b"a" * 40],
        [b"1\n" * 130, b"a" * 99],
    ]
    for number, name in enumerate(FUNCTIONS):
        for pieces in samples:
            yield bytes(
                [number, 1, 2 if name == "scan" else 61, 0 if name == "scan" else 11, 99]
            ) + SEPARATOR.join(pieces)
