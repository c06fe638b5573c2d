import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from forwarder.errors import ConfigError
from forwarder.formats.json import formatter
from forwarder.pages import TIMESTAMP, column
from tests.support.formats import format_table


@pytest.mark.parametrize(
    ("value", "type", "text"),
    [
        ('a"\n\0é', pa.string(), '"a\\"\\n\\u0000é"'),
        (2**64 - 1, pa.uint64(), "18446744073709551615"),
        (Decimal("1234567890123456789012345678.0123456789"), pa.decimal128(38, 10), None),
        (Decimal("1E-10"), pa.decimal128(38, 10), "0.0000000001"),
        (float("nan"), pa.float64(), "null"),
        (0.1, pa.float64(), "0.1"),
        (b"\xff\0", pa.binary(), '"/wA="'),
        (date(9999, 12, 31), pa.date32(), '"9999-12-31"'),
        (datetime(2024, 1, 2, 3, 4, 5, 6, UTC), TIMESTAMP, '"2024-01-02T03:04:05.000006+00:00"'),
        ([1, None], pa.list_(pa.int64()), "[1,null]"),
        ([("k", b"a")], pa.map_(pa.string(), pa.binary()), '{"k":"YQ=="}'),
    ],
)
def test_values(value, type, text):
    lines = format_table(pa.table({"v": pa.array([value, None], type)}), {"type": "jsonl"}).decode()
    assert lines == f'{{"v":{text or value}}}\n{{"v":null}}\n'


def test_json_columns_are_embedded_between_others():
    schema = pa.schema([column("^a.*$", "long"), column('j"', "json"), column("*", "string")])
    table = pa.table([[1, None], ['{"n":[1]}', None], ["}", "{"]], schema=schema)
    lines = format_table(table, {"type": "jsonl", "newline": "CRLF"}).split(b"\r\n")
    assert list(map(json.loads, lines[:-1])) == [
        {"^a.*$": 1, 'j"': {"n": [1]}, "*": "}"},
        {"^a.*$": None, 'j"': None, "*": "{"},
    ]


def test_timestamp_options():
    times = pa.array([0], TIMESTAMP)
    options = {"type": "jsonl", "date_format": "%H", "column_options": {"b": {"timezone": "Asia/Tokyo"}}}
    assert format_table(pa.table({"a": times, "b": times}), options) == b'{"a":"00","b":"09"}\n'
    with pytest.raises(ConfigError, match="unknown column 'b'"):
        format_table(pa.table({"a": times}), options)


def test_the_kernel_writes_as_polars_does(compiled, monkeypatch):
    chance = random.Random(0)
    characters = [*map(chr, range(0xA1)), *"\u2028\ufeff😀"]
    makers = {
        pa.string(): lambda: "".join(chance.choices(characters, k=chance.randrange(40))),
        pa.int64(): lambda: chance.randrange(-(2**63), 2**63) >> chance.randrange(64),
        pa.uint64(): lambda: chance.getrandbits(64),
        pa.float64(): lambda: round(
            chance.uniform(0.2, 1) * 10 ** chance.randint(-3, 9), chance.randint(0, 17)
        ),
        pa.bool_(): lambda: chance.random() < 0.5,
        TIMESTAMP: lambda: chance.getrandbits(50),
    }
    columns = [pa.array([None, *(make() for _ in range(500))], type) for type, make in makers.items()]
    table = pa.table(columns, names=['"é\n', "a", "A", "b", "c", ""])
    assert all(map(formatter._is_simple, table.schema, columns))
    monkeypatch.setattr(formatter, "IS_NATIVE", True)
    natively = format_table(table, {"type": "jsonl"})
    monkeypatch.setattr(formatter, "IS_NATIVE", False)
    assert natively == format_table(table, {"type": "jsonl"})
