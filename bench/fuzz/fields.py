"""The `fields` target: the kernel's paths, renaming, line formats, patterns and joining, on any bytes.

A call may refuse its input. What it gives for well-formed input must be well formed, and agree with a library
where one does the same. An input is a function's number, a byte of settings, and pieces cut at SEPARATOR.
"""

import hashlib
import json
import re
from array import array
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import groupby, pairwise

import msgpack

from bench.fuzz.kernel import SEPARATOR, as_column
from forwarder import kernel
from forwarder.kernel.buffers import flags_array, present_array
from forwarder.kernel.codes import DIGITS_MARK, Column
from forwarder.kernel.libraries import link_openssl, link_pcre2


def _slots(column: Column) -> list[bytes]:
    return [bytes(column[1][start:end]) for start, end in pairwise(array("i", bytes(column[0])))]


def _is_well_formed(value: bytes) -> bool:
    unpacker = msgpack.Unpacker()
    unpacker.feed(value)
    try:
        unpacker.skip()
    except (ValueError, msgpack.OutOfData):
        return not value
    return unpacker.tell() == len(value)


def _checked(column: Column, given: list[bytes]) -> None:
    assert all(map(_is_well_formed, _slots(column))) or not all(map(_is_well_formed, given))


def _rows(n: int) -> bytes:
    return bytes([n >> 2]) * (n >> 1 & 1)


def _choosing(pieces: list[bytes], n: int) -> None:
    bits, values = pieces[0], pieces[1:]
    column, numbers = as_column(values, n), array("q", range(len(values))).tobytes()
    rows = [row for row in range(len(values)) if not bits or int.from_bytes(bits, "little") >> row & 1]
    tags, times, indexes, records = kernel.choose_events(*column, numbers, numbers, *column, bits)
    both = kernel.put_back(*column, *as_column([b"new %d" % row for row in rows], 0), bits)
    runs, is_one_shape = kernel.runs(*column, n % 8), kernel.have_one_shape(*column)
    if n < 224:  # The offsets are sound.
        assert _slots(tags) == _slots(records) == [values[row] for row in rows]
        assert list(array("q", bytes(times))) == list(array("q", bytes(indexes))) == rows
        assert _slots(both) == [b"new %d" % row if row in rows else old for row, old in enumerate(values)]
        assert list(kernel.first_bytes(*column)) == [(each or b"\0")[0] for each in values]
        expected = [(value, len(list(same))) for value, same in groupby(values)]
        assert is_one_shape == (len({re.sub(rb"\d", b"0", each) for each in values}) < 2)
        assert runs == (expected if len(expected) <= n % 8 else None)


def _read(pieces: list[bytes], n: int) -> None:
    _checked(kernel.read(*as_column(pieces[1:], 0), bool(n & 1), pieces[0], [2, 0, 1, 0], _rows(n)), [])


def _rewrite(pieces: list[bytes], n: int) -> None:
    columns = [part for piece in pieces[1:4] for part in as_column([piece], 0)]
    _checked(
        kernel.rewrite(*as_column(pieces[4:], 0), bool(n & 1), pieces[0], columns, _rows(n))[1], pieces[4:]
    )


def _renaming(pieces: list[bytes], n: int) -> None:
    values, mark = as_column(pieces[1:], 0), pieces[0]
    _checked(kernel.rekey(*values, mark[: n & 1], mark[: n >> 1 & 3], mark[2:], n >> 3)[1], pieces[1:])
    _checked(kernel.flatten(*values, mark, 10 * (n >> 1), bool(n & 1))[1], pieces[1:])
    for part in kernel.members(*values, bool(n & 1))[1:]:
        _checked(part, [])


def _json(pieces: list[bytes], n: int) -> None:
    parsed = kernel.parse_json(*as_column(pieces, 0), bool(n & 1))
    kernel.kinds(*parsed), kernel.numbers(*parsed)
    for text, printed in zip(pieces, _slots(kernel.to_json(*parsed, False)), strict=True):
        if printed and n & 1 and text.isascii() and b"\\u" not in text:
            assert json.loads(printed, parse_float=str) == json.loads(text, parse_float=str)


def _digits(pieces: list[bytes], n: int) -> None:
    marked = [msgpack.packb(msgpack.ExtType(DIGITS_MARK[0], DIGITS_MARK[1:] + piece)) for piece in pieces]
    values = as_column(marked, 0)
    kernel.kinds(*values), kernel.numbers(*values)
    for printed in _slots(kernel.to_json(*values, False)):
        assert json.JSONDecoder().raw_decode(printed.decode())[1] == len(printed)


def _lines(pieces: list[bytes], n: int) -> None:
    texts, mark = as_column(pieces[1:], 0), pieces[0]
    _checked(kernel.parse_logfmt(*texts), [])
    assert present_array(texts).is_valid().to_pylist() == list(map(bool, pieces[1:]))
    assert flags_array(pieces[0], 3, 99).to_pylist() == [3 <= code <= 99 for code in pieces[0]]
    assert list(kernel.contains(*texts, mark)) == [mark in text for text in pieces[1:]]
    _checked(kernel.parse_csv(*texts, mark[:2], [b"key"] * (n % 20)), [])
    _checked(kernel.parse_ltsv(*texts, mark[:1], mark[1:]), [])


def _patterns(pieces: list[bytes], n: int) -> None:
    link_pcre2()
    pattern, groups, _ = kernel.compile_pattern(pieces[0][:60], 0x400 * (n & 1), [b"a"])
    texts = as_column([text * (1 + 200 * (n == 255)) for text in pieces[1:3]], 0)
    parts = [(b"k", groups), (b"l", 0, groups // 2)]
    _checked(kernel.extract(*texts, b"", pattern, parts)[1], [])
    for text in _slots(kernel.replace(*texts, b"", pattern, parts[:1], n >> 1 & 3)[1]):
        assert not all(piece.isascii() for piece in pieces[1:3]) or text.isascii()


def _digests(pieces: list[bytes], n: int) -> None:
    if link_openssl():
        found = _slots(kernel.digest(*as_column(pieces[1:], 0), b"sha512", pieces[0], b""))
        assert found == [hashlib.sha512(pieces[0] + piece).hexdigest().encode() for piece in pieces[1:]]


def _hashes(pieces: list[bytes], n: int) -> None:
    found = array("q", bytes(kernel.hashes(*as_column(pieces, 0))))
    assert list(found) == [array("q", bytes(kernel.hashes(*as_column([each], 0))))[0] for each in pieces]
    assert min(found) >= 0
    kernel.hashes(pieces[0], pieces[-1])  # offsets that need not fit


def _join_lines(pieces: list[bytes], n: int) -> None:
    """Each five bytes of the first piece are a row, and each three of the second a move."""
    if n & 128:
        given = [*pieces, *[b""] * 7]
        kernel.join_lines(given[0], given[1], given[2], given[3], given[4], given[5], n & 7, n << 3, given[6])
        return
    rows, moves = array("b", pieces[0][: len(pieces[0]) // 5 * 5]), array("b", pieces[-1])
    count, is_numbered, max_rows = len(rows) // 5, n & 1, 1 + (n >> 2 & 7)
    streams = [min(stream, count - 1) for stream in rows[0::5]]
    columns = [
        streams,
        map(abs, rows[1::5]),
        rows[2::5],
        *(rows[at::5] if is_numbered else [] for at in (3, 4)),
    ]
    stream, size, mark, ordinal, text, move = (array("q", list(each)).tobytes() for each in [*columns, moves])
    late = rows[4::5].tobytes() if n & 2 else b""
    result = kernel.join_lines(stream, size, mark, ordinal, text, move, max_rows, 1000 << 2 * (n >> 5), late)
    ended, ends, newest, waits_with = (array("q", bytes(result[at])) for at in (0, 1, 2, 4))
    assert len(ends) - 1 == len(newest) == len(result[3]) and ends[-1] == len(ended)
    for (start, end), last in zip(pairwise(ends), newest, strict=True):
        assert 0 < end - start <= max_rows and {streams[row] for row in ended[start:end]} == {streams[last]}
    kept = [*ended, *(row for row in range(count) if waits_with[row] >= 0)]
    assert len(set(kept)) == len(kept)
    # Only a numbered piece that came again may be left out.
    pieces_kept = {(streams[row], rows[3::5][row], rows[4::5][row]) for row in kept}
    for row in set(range(count)) - set(kept):
        assert is_numbered and (streams[row], rows[3::5][row], rows[4::5][row]) in pieces_kept


_CALLS: list[Callable[[list[bytes], int], None]]
_CALLS = [
    _read,
    _rewrite,
    _renaming,
    _json,
    _digits,
    _lines,
    _patterns,
    _digests,
    _hashes,
    _join_lines,
    _choosing,
]


def test(data: bytes) -> None:
    if len(data) >= 2:
        with suppress(ValueError, OverflowError):
            try:
                _CALLS[data[0] % len(_CALLS)](data[2:].split(SEPARATOR), data[1])
            except (json.JSONDecodeError, UnicodeDecodeError) as error:
                raise AssertionError("the kernel took, or printed, what is not JSON") from error


def seeds() -> Iterator[bytes]:
    def node(slot: int, children: object = None, merge: int = -1, others: object = None) -> list[object]:
        return [slot, merge, int(others is not None), others, children or {}]

    record = msgpack.packb({"a": {"b.c": [1, {"d": None}], "b_c": "x" * 40}, 7: 1.5, "e": {}, "é": b"\xff"})
    paths = {"a": node(-1, {"b.c": node(0, {-1: node(1), 0: node(2)})}), "e": node(-1, merge=2), "f": node(1)}
    trees = [msgpack.packb(node(-1, paths, merge, others)) for merge, others in ((-1, None), (2, node(0)))]
    samples = [
        *([tree, b"\xc1", b"\x05", record, record, record, b"\x80"] for tree in trees),
        *([tree, record, record] for tree in trees),
        [b"._x", record, b"\x81\xa1." * 100 + b"\x01"],
        [b'{"a": [1.10, -2e3, 18446744073709551616, "\\n"]}', b"1.5", b"01"],
        [b",:", b'a=1 b="c \\" d" e', b'a,"b""c",\r\n', b"a:1,b:2\n"],
        [rb"(?<a>\w+)|(x*)\b", "é x yy".encode(), b"\xff"],
        [b"\x6d", b"a", b"a", b"", b"bc", b"bc", b"a", b"d" * 40],
        [b"/ok", b"/ak /o" * 9, b"x" * 40 + b"/ok", b"/", b"ok" + b"y" * 40],
        [b"(a+)+$", b"a" * 30 + b"!"],
        [
            bytes([0, 9, 0, 1, 0, 1, 9, 1, 1, 0, 0, 9, 0, 1, 0, 0, 9, 1, 2, 1] * 3),
            bytes([0, 255, 1, 1, 0, 1]),
        ],
    ]
    for number in range(len(_CALLS)):
        for pieces in samples:
            yield from (bytes([number, settings]) + SEPARATOR.join(pieces) for settings in (3, 38, 255))
