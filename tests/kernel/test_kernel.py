"""The C kernel against its twin, and both against the msgpack and json libraries."""

import json
import math
import random
import sys
from array import array
from concurrent.futures import ThreadPoolExecutor

import msgpack
import pytest

from bench.fuzz import decoder as decoder_target
from bench.fuzz import fields as fields_target
from bench.fuzz import kernel as kernel_target
from bench.fuzz.kernel import kernel
from forwarder.kernel.codes import Cell
from protocol.entries import check_and_pack
from tests.kernel import twin
from tests.protocol.generators import Generator
from tests.support.wire import column, packed, slots


def some(g, make, count=None):
    """A column, now and then with a damaged slot or offsets."""
    values = g.many(make) if count is None else [make() for _ in range(count)]
    offsets, data = column([g.damaged(value, 0.05) for value in values])
    return g.damaged(offsets, 0.03), data


def stream(g, make):
    data = g.damaged(b"".join(g.many(make, 6)), 0.3)
    return data, g.choice([0] * 8 + [-1, 1, len(data), len(data) + 1])


def in_parts(g):
    data, position = stream(g, g.entry)
    repeating = alike(g)
    others = g.many(lambda: b"".join(g.many(g.choice([g.entry, lambda: b"\x92\x01" + repeating()]), 3)), 2)
    return [(each, b"t%d" % n, 42 + n, 100 * n) for n, each in enumerate([data, *others])], position


def alike(g):
    """Records that repeat their maps, whole or but for a byte."""
    inner = [g.record(), packed({"pod": "a"}), packed({"pod": "b"})]
    return lambda: b"\x82\xa1a" + g.choice(inner) + b"\xa1b" + g.choice(inner)


def json_text(g):
    return json.dumps(g.plain(), ensure_ascii=g.random() < 0.5, indent=g.choice([None, 1])).encode()


def field(g, cells=tuple(Cell)):
    cell = g.choice(cells)
    makers = {
        Cell.BOOLEAN: lambda: bytes([g.randrange(3)]),
        Cell.STRING: g.damaged_text,
        Cell.BINARY: g.damaged_text,
        Cell.JSON: lambda: json_text(g),
        Cell.RAW: g.value,
        Cell.ARRAY: lambda: g.value(2) * g.choice([0, 1, 16]),
        Cell.MAP: lambda: g.value(2) * g.choice([0, 2, 32]),
    }
    values = some(g, makers.get(cell, lambda: (g.integer() % 2**64).to_bytes(8, sys.byteorder)), 3)
    return g.key(), cell, g.choice([b"", b"\1\0\1"]), *values


def csv_lines(g):
    fields = [
        b"",
        b"N",
        b"7",
        b"-12",
        b"-0.25",
        b"07",
        b"9" * 19,
        b"a" * 20,
        b'"1"',
        b'"a,""b\\"\\"',
        b'"a',
        b"\xff",
    ]
    rows = g.many(lambda: b",".join(g.choices(fields, k=g.choice([2, 2, 2, 1, 3]))), 8)
    data = b"".join(row + g.choice([b"\n", b"\r", b"\r\n"]) for row in rows) * g.choice([1, 1, 70])
    cells = bytes(g.choices([Cell.INT64, Cell.DOUBLE | g.randrange(4) << 4, Cell.STRING, Cell.STRING], k=2))
    breaks = [b"", b"", b"\n", b"\r", b"\r\n"]
    marks = [
        b",",
        g.choice([b"", b'"', b'"']),
        g.choice([b"", b"\\"]),
        g.choice([b"", b"1"]),
        *g.choices(breaks, k=2),
    ]
    trims, strays = g.choice([(0, 0), (0, 1), (1, 0)])
    settings = g.choice([3, 99]), 500, trims, strays, g.random() < 0.3, g.random() < 0.3
    null, final, patience = g.choice([None, b"N"]), g.random() < 0.5, g.choice([2, 999])
    return g.damaged(data, 0.3), g.damaged(cells, 0.05), marks, null, settings, final, patience


CSV_CELLS = [Cell.INT64, Cell.DOUBLE, Cell.STRING, Cell.RAW]
ARGUMENTS = {
    "scan": lambda g: (*stream(g, g.value), g.randrange(5)),
    "scan_json": lambda g: (*stream(g, lambda: json_text(g)), g.randrange(3), g.randrange(3)),
    "gather": lambda g: (*stream(g, g.single), g.choice([60, 10**6])),
    "check": lambda g: stream(g, g.entry)[:1],
    "children": lambda g: (g.damaged(g.choice([g.value, g.record, g.single])(), 0.3),),
    "split": lambda g: (*in_parts(g), 7, g.choice([2, 99]), g.choice([60, 10**6])),
    "lift": lambda g: (*some(g, g.record), g.name()),
    "numbers": lambda g: some(g, g.value),
    "keys": lambda g: some(g, g.record),
    "select": lambda g: (*some(g, g.record), g.many(g.name), g.random() < 0.5),
    "rename": lambda g: (*some(g, g.record), *([g.name() for _ in range(3)] for _ in range(2))),
    "put": lambda g: (*some(g, g.record, 2), g.name(), *some(g, lambda: g.choice([b"", g.value()]), 2)),
    "to_json": lambda g: (*some(g, g.choice([g.value, alike(g)])), g.random() < 0.5),
    "to_text": lambda g: some(g, g.value),
    "pack": lambda g: (3, b"\x82", g.many(lambda: field(g))),
    "to_entries": lambda g: (*some(g, g.record, 1), (g.integer() % 2**64).to_bytes(8, sys.byteorder)),
    "from_json": lambda g: (g.damaged(json_text(g), 0.5),),
    "join_json": lambda g: (3, g.many(lambda: field(g, [*CSV_CELLS, Cell.BOOLEAN, Cell.UINT64])), b"}"),
    "from_csv": csv_lines,
    "to_csv": lambda g: (3, g.many(lambda: field(g, CSV_CELLS)), g.choice([b',"', b"a\xc3"]), b"\r\n", b""),
}


def test_every_twin_is_compared_and_fuzzed():
    assert set(twin.__all__) == set(ARGUMENTS) == set(kernel_target.FUNCTIONS)


@pytest.mark.parametrize("name", ARGUMENTS)
def test_the_kernel_equals_its_twin(name):
    g = Generator(name)
    accepted = sum(kernel_target.compare(name, *ARGUMENTS[name](g)) for _ in range(200))
    assert 50 < accepted < 200, "the inputs should be mostly good, but not all"


@pytest.mark.parametrize(
    "target", [decoder_target, kernel_target, fields_target], ids=["decoder", "kernel", "fields"]
)
def test_the_fuzz_targets_pass_their_seeds(target):
    for seed in target.seeds():
        target.test(seed)


def test_the_short_cut_for_chunks_equals_the_decoder():
    g, taken = Generator("usual_chunk"), 0
    choices = {
        "chunk": ["id", "é" * 40, "x" * 300, b"id", None],
        "size": [0, 200, 2**63, -1, "1"],
        "fluent_signal": [0, 0, 1, False],
        "compressed": ["text", "text", "gzip", b"text"],
        "other": [1],
    }
    for _ in range(3000):
        entries = g.many(g.entry, 3)
        joined = b"".join(entries)
        events = g.choice([g.array(entries), g.string(joined), packed(joined), g.time()])
        names = g.choices(list(choices), [5, 5, 3, 3, 1], k=g.randrange(4))
        options = bytes([0x80 + len(names)]) + b"".join(
            packed(name, g.choice(choices[name])) for name in names
        )
        parts = [g.string(g.damaged_text()), events, options][: g.choice([2, 3, 3, 3])]
        stream = g.damaged(bytes([0x90 + len(parts)]) + b"".join(parts), 0.1) + g.choice([b"", b"\x93"])
        taken += decoder_target.compare_usual_chunk(stream)
    assert 300 < taken < 2700


def finite(value):
    if isinstance(value, dict):
        return {key: finite(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value


def test_json_agrees_with_the_libraries_both_ways():
    g = Generator(1)
    values = [g.plain() for _ in range(300)]
    texts = [
        json.dumps(finite(value), ensure_ascii=False, separators=(",", ":")).encode() for value in values
    ]
    assert slots(*kernel.to_json(*column(list(map(packed, values))), False)) == texts
    for value, text in zip(map(finite, values), texts, strict=True):
        spaced = json.dumps(value, indent=1).encode()
        assert kernel.from_json(text) == kernel.from_json(spaced) == packed(value)


def test_values_end_where_the_library_says():
    g = Generator(2)
    for value in (g.value() for _ in range(300)):
        unpacker = msgpack.Unpacker()
        unpacker.feed(value + b"more")
        unpacker.skip()
        assert kernel.scan(value + b"more", 0, 1) == (unpacker.tell(), 0)


def test_floats_are_printed_as_python_does_and_read_back():
    g = Generator(3)
    edges = [2.0**power for power in range(-1074, 1024)] + [float(f"1e{power}") for power in range(-323, 309)]
    edges += [math.nextafter(edge, toward) for edge in edges for toward in (0, math.inf)]
    edges += [round(g.random() * 10 ** g.randint(-4, 8), g.randint(0, 9)) for _ in range(10_000)]
    numbers = list(filter(math.isfinite, edges + [g.real() for _ in range(10_000)]))
    text = bytes(kernel.to_json(*column([packed(numbers)]), False)[1])
    assert text.decode()[1:-1].split(",") == list(map(repr, numbers))
    assert kernel.from_json(text) == packed(numbers)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (b"-0", 0),
        (b"-0.0", -0.0),
        (b"1E+2", 100.0),
        (b"1e-999", 0.0),
        (b"0." + b"0" * 400 + b"1e401", 1.0),
        (b"1e99999999999999999999", "1e99999999999999999999"),
        (b"-9223372036854775809", "-9223372036854775809"),
        (rb'"\ud800\u0041\udc00\ud83d\ud83d\uDE00\\ud800\/"', "\ufffdA\ufffd\ufffd😀\\ud800/"),
    ],
    ids=range(8),
)
def test_json_at_the_edges(text, value):
    assert kernel.from_json(text) == packed(value)


@pytest.mark.parametrize(
    "text",
    [
        *[
            "",
            "01",
            "1.",
            ".5",
            "+1",
            "1e",
            "-",
            "NaN",
            "-Infinity",
            "[1,]",
            "[,1]",
            '{"a":1,}',
            "{1:2}",
            "[1 2]",
            "[}",
        ],
        *['"\n"', r'"\x"', r'"\u12"', r'"\ud800\u12"', '"a', "tru", "1 2", "\ufeff1", "\f1"],
    ],
)
def test_what_is_not_json_is_refused(text):
    with pytest.raises(ValueError, match="not valid JSON"):
        kernel.from_json(text.encode())


def test_printing_and_parsing_have_a_depth_limit():
    assert kernel.from_json(b"[" * 128 + b"]" * 128) == b"\x91" * 127 + b"\x90"
    with pytest.raises(OverflowError, match="128"):
        kernel.from_json(b"[" * 129 + b"]" * 129)
    assert kernel.to_json(*column([b"\x91" * 255 + b"\x90"]), False)[1] == b"[" * 256 + b"]" * 256
    with pytest.raises(OverflowError, match="256"):
        kernel.to_json(*column([b"\x91" * 256 + b"\x90"]), False)


@pytest.mark.parametrize("offsets", [[], [0, 3], [-1, 1], [1, 0], [0, 2, 1], [0, 2**31 - 1]])
def test_offsets_that_do_not_fit_are_refused(offsets):
    with pytest.raises(ValueError, match="offsets"):
        kernel.to_json(array("i", offsets).tobytes(), b"\1\2", False)


@pytest.mark.parametrize(
    "arguments", [(), ("1", b"", []), (1, "text", []), (1, b"", None), (1, b"", [(b"",)])]
)
def test_arguments_of_the_wrong_type_are_refused(arguments):
    with pytest.raises(TypeError):
        kernel.pack(*arguments)


@pytest.mark.parametrize("seed", range(40))
def test_repeated_metadata_makes_a_block_that_the_lz4_library_reads(seed):
    """The sizes are around those at which the format writes a length differently, or cannot reach back."""
    chance = random.Random(seed)
    sizes = [*range(40), *range(250, 280), *range(505, 535)]
    pods = [{"name": "p" * chance.choice(sizes)} for _ in range(3)] + [[1] * 40]
    entries = b""
    for _ in range(60):
        text = "t" * (chance.choice(sizes) if chance.random() < 0.9 else chance.randrange(65000, 65600))
        pairs = [("log", text), ("pod", pods[0]), ("more", chance.choice(pods))]
        entries += packed([1, dict(pairs[:: chance.choice([1, 1, 1, -1])])]) * chance.randrange(1, 3)
        assert kernel.check(entries)[1]
    assert check_and_pack(entries, True)[2]


def test_one_byte_of_another_kind_anywhere_is_another_shape():
    values = [b"2024-01-%02d 10:00:09" % day for day in range(1, 9)]
    offsets, data = column(values)
    assert kernel.have_one_shape(offsets, data)
    assert not kernel.have_one_shape(*column([b"11", b"1", b"111"]))
    for place, byte in enumerate(data):
        for other in b"/09:":
            expected = other == byte or bytes([other, byte]).isdigit()
            changed = bytes(data[:place]) + bytes([other]) + bytes(data[place + 1 :])
            assert kernel.have_one_shape(offsets, changed) == expected


def test_a_failed_call_lets_go_of_its_buffers():
    data = bytearray(b"\x92\1\x80" * 100_000 + b"\xc1")
    with pytest.raises(ValueError, match="0xc1"):
        kernel.check(data)
    data.pop()  # a BufferError if it were still borrowed
    assert kernel.check(data) == (100_000, True)


def test_threads_work_on_large_inputs_without_sharing_results():
    """Large enough for the GIL to be released and for the memory of outputs to be reused."""

    def work(seed):
        record = {"n": seed, "text": "x" * 100, "drop": None}
        count = 3000 + 50 * seed
        ((_, body),) = kernel.gather(packed(["t", 1, record]) * count, 0, 1000)[1]
        records = kernel.split([(body, b"t", 0, 0)], 0, 0, count, len(body))[5]
        with pytest.raises(ValueError, match="cut short"):
            kernel.check(body[:-1])
        lines = kernel.to_json(*kernel.select(*records, [b"drop"], False), True)[1]
        return lines, b'{"n":%d,"text":"%s"}\n' % (seed, b"x" * 100) * count

    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(work, range(24)))
    assert all(bytes(lines) == expected for lines, expected in results)
