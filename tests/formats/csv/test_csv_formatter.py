from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from structlog.testing import capture_logs

from forwarder.errors import ConfigError, DataError
from forwarder.pages import TIMESTAMP
from tests.support.csv import csv_parser, parse, written

TIMES = pa.array([datetime(2015, 1, 27, 19, 23, 49, tzinfo=UTC), None], TIMESTAMP)


def page(*values):
    return pa.record_batch({"a": pa.array(values, pa.string()), "b": [1] * len(values)})


def test_defaults():
    rows = {"n": [1, None], "x": [1.0, None], "ok": [True, None], "at": TIMES, "a,b": ["", None]}
    assert written(pa.record_batch(rows)) == (
        b'n,x,ok,at,"a,b"\r\n1,1.0,true,2015-01-27 19:23:49.000000 +0000,""\r\n,,,,\r\n'
    )


def test_types_beyond_embulks():
    rows = {
        "a": [Decimal("0.0000000001")],
        "b": pa.array([2**64 - 1], pa.uint64()),
        "c": [date(9999, 12, 31)],
        "d": [b"\xff"],
        "e": [[1, 2]],
        "f": [float("-inf")],
        "g": pa.array(["x,y"], pa.large_string()).dictionary_encode(),
        "h": pa.nulls(1),
    }
    assert written(pa.record_batch(rows), header_line=False) == (
        b'0.0000000001,18446744073709551615,9999-12-31,/w==,"[1,2]",-Infinity,"x,y",\r\n'
    )


@pytest.mark.parametrize(
    ("values", "options", "text"),
    [
        (["x", None], {"quote_policy": "ALL", "null_string": "\\N"}, '"x","1"\n\\N,"1"\n'),
        (["N", "", None], {"null_string": "N"}, '"N",1\n,1\nN,1\n'),
        (['a"b'], {"quote": "\0", "escape": ""}, '"a""b",1\n'),
        (["a'b", 'a"b'], {"quote": "'"}, "'a''b',1\na\"b,1\n"),
        (['a"\\', "a\\"], {"escape": "\\"}, '"a\\"\\\\",1\na\\,1\n'),
        (["a\r\nb\rc\n"], {"newline_in_field": "LF"}, '"a\nb\nc\n",1\n'),
        (["a,b", "a\tb"], {"delimiter": "\t"}, 'a,b\t1\n"a\tb"\t1\n'),
        (['"a\\'], {"quote_policy": "NONE"}, '"a\\,1\n'),
        (['a,"\n\\'], {"quote_policy": "NONE", "escape": "\\"}, 'a\\,"\\\n\\\\,1\n'),
        (["", None], {"quote_policy": "NONE"}, ",1\n,1\n"),
    ],
)
def test_options(values, options, text):
    assert written(page(*values), header_line=False, newline="LF", **options).decode() == text


@pytest.mark.parametrize("policy", ["MINIMAL", "ALL", "NONE"])
@pytest.mark.parametrize("value", ["a,b", "a\rb", "a\nb", "a\r\nb", '"a"b', "a\\", 'a,"\\', ""])
def test_awkward_values_come_back_or_are_refused(policy, value):
    if policy == "NONE" and set(value) & set(",\r\n"):
        with pytest.raises(DataError, match="NONE cannot write a value in column 'a'"):
            written(page(value), quote_policy=policy)
        return
    reading = {"quote": None} if policy == "NONE" else {"escape": '"'}
    null = {"null_string": "NULL"} if policy == "NONE" else {}
    parser = csv_parser("string", "long", skip_header_lines=1, **reading, **null)
    assert parse(parser, written(page(value), quote_policy=policy, **null)) == ([(value, 1)], [])


def test_a_row_is_never_a_blank_line():
    nulls = pa.record_batch({"a": [1, None]})
    with pytest.raises(DataError, match="set null_string"):
        written(nulls)
    assert written(nulls, null_string="NULL") == b"a\r\n1\r\nNULL\r\n"
    for options in ({"null_string": "NULL"}, {"quote_policy": "NONE"}):
        with pytest.raises(DataError, match="use quote_policy ALL"):
            written(pa.record_batch({"a": [""]}), **options)


def test_unquoted_text_that_looks_like_null():
    with capture_logs() as logged:
        written(pa.record_batch({"remark": [""], "n": [1]}), quote_policy="NONE")
    assert "empty text in 'remark' as null" in logged[0]["event"]
    with pytest.raises(DataError, match="'NULL' would be read as null"):
        written(page("NULL"), quote_policy="NONE", null_string="NULL")


def test_timestamp_options():
    data = written(
        pa.record_batch({"a": TIMES, "b": TIMES, "c": TIMES})[:1],
        default_timezone="Asia/Tokyo",
        default_timestamp_format="%H %z",
        column_options={"b": {"format": "%b %d, %Y"}, "c": {"timezone": "-03:00"}},
    )
    assert data == b'a,b,c\r\n04 +0900,"Jan 28, 2015",16 -0300\r\n'


def test_charsets():
    assert written(page("表"), charset="MS932") == "a,b\r\n表,1\r\n".encode("cp932")
    assert written(page("x"), page("y"), charset="UTF-16").decode("utf-16") == "a,b\r\nx,1\r\ny,1\r\n"
    with pytest.raises(DataError, match="charset ISO-8859-1 has no '表'"):
        written(page("表"), charset="ISO-8859-1")


def test_a_file_without_rows_has_its_header():
    assert written(page()) == b"a,b\r\n"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"column_options": {"aa": {}}}, "unknown column 'aa'; did you mean 'a'"),
        ({"column_options": {"a": {"format": "%f"}}}, "unknown directive"),
        ({"delimiter": "||"}, "one character"),
        ({"delimiter": '"'}, "must differ"),
        ({"null_string": "a,b"}, "never quoted"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ConfigError, match=message):
        written(page("x"), **options)
