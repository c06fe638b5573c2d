import json
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from forwarder.errors import ConfigError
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
